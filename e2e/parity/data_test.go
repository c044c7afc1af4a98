package parity

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func data() []check {
	// Another master has a change of the mine a moment later.
	mined := func(s seat, want string, args ...string) string {
		want = each(want, everyone...)
		return eventually(want, func() string { return s.salt(append([]string{"*", "mine.get"}, args...)...) })
	}
	return []check{
		{
			name: "`pillar.items`",
			do:   withOwnMaster("*", "pillar.items"),
			has:  []string{"'tier': 'back', 'secret': 'of-db1'", "'tier': 'front', 'secret': 'of-web2'"},
		},
		{
			name: "pillar refresh, and targeting by the new value on each master",
			want: lines(each("True", everyone...), each("True", everyone...)),
			do: func(s seat) string {
				s.put("release: two\n", s.Path("pillar", s.master.Fleet, "release.sls"))
				s.salt("*", "saltutil.refresh_pillar", "wait=True")
				target := func(s seat) string {
					// Minions that the master does not expect may still answer in time.
					if got := eventually("3", func() string { return s.expects("-I", "release:two") }); got != "3" {
						return s.master.ID + " expects " + got
					}
					return s.salt("-I", "release:two", "test.ping")
				}
				return lines(target(s), target(s.across()))
			},
		},
		{
			name: "`mine.send` and `mine.get`",
			want: lines(each("{'web1': 'web'}", everyone...), each("{'db1': 'db'}", everyone...)),
			do: func(s seat) string {
				s.salt("*", "mine.send", "role", "mine_function=grains.get", "role")
				return lines(mined(s, "{'web1': 'web'}", "web1", "role"), mined(s, "{'db1': 'db'}", "role:db", "role", "grain"))
			},
		},
		{name: "the mine's `allow_tgt`", want: lines(each("{}", "db1"), each("{'db1': 'hush'}", "web1", "web2")), do: func(s seat) string {
			s.salt("db1", "mine.send", "private", "mine_function=test.echo", "hush", "allow_tgt=web*")
			return eventually(each("{'db1': 'hush'}", "web1", "web2"), func() string { return s.salt("*", "mine.get", "db1", "private") })
		}},
		{name: "`mine.delete` and `mine.flush`", want: lines(each("{'web2': 'web'}", everyone...)), do: func(s seat) string {
			s.salt("*", "mine.send", "brief", "mine_function=grains.get", "role")
			s.salt("web1", "mine.delete", "brief")
			s.salt("db1", "mine.flush")
			return mined(s, "{'web2': 'web'}", "*", "brief")
		}},
	}
}

var quotedIDs = regexp.MustCompile(`'(web|db)\d'`)

// expects is how many minions the master would wait for.
func (s seat) expects(target ...string) string {
	return fmt.Sprint(len(quotedIDs.FindAllString(s.salt(append(target, "--preview-target")...), -1)))
}

func noise(size int) string {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return string(content)
}

func digest(content string) string {
	return fmt.Sprintf("%d bytes, %x", len(content), sha256.Sum256([]byte(content)))
}

func files() []check {
	text, binary := "line one\nline two\n", noise(300_000)
	copyTo := func(content string, flags ...string) func(seat) string {
		return func(s seat) string {
			to := filepath.Join(s.minion("web1").Dir, "copy")
			return lines(s.on("salt-cp", append(flags, "web1", s.put(content, s.Dir, "original"), to)...), digest(read(to)))
		}
	}
	pushed := func(s seat, name string) string { return read(s.master.Dir, "cache", "minions", "db1", "files", name) }
	large := noise(2_500_000) // several requests
	return []check{
		{name: "`salt-cp`", do: copyTo(text), has: []string{"copy': True", digest(text)}},
		{name: "`salt-cp --chunked`", do: copyTo(binary, "--chunked"), has: []string{"copy': True", digest(binary)}},
		{name: "`cp.get_file`", has: []string{digest(large)}, do: func(s seat) string {
			s.put(large, s.Files(s.master.Fleet), "large")
			to := filepath.Join(s.minion("web2").Dir, "large")
			return lines(s.salt("web2", "cp.get_file", "salt://large", to), digest(read(to)))
		}},
		{name: "`cp.push`, to the master that asks", both: true, want: lines(each("True", "db1"), digest(large)), do: func(s seat) string {
			name := "for-" + s.master.ID
			return lines(s.salt("db1", "cp.push", s.put(large, s.minion("db1").Dir, name), "upload_path=/"+name), digest(pushed(s, name)))
		}},
		{name: "`cp.push` from `salt-call`", want: "whole on one master: true", do: func(s seat) string {
			s.call("db1", "cp.push", s.put(large, s.minion("db1").Dir, "called"), "upload_path=/called")
			copies := []string{pushed(s, "called"), pushed(s.across(), "called")}
			return fmt.Sprint("whole on one master: ", slices.Contains(copies, large))
		}},
	}
}

// odd is the repr of odd.values.
const odd = `{'bytes': b'\xff\xfe\x00\x80', 'keys': {2: 'two', -1: 'minus', '2': 'text'}, 'order': {'z': 1, 'a': 2, 'm': 3, 'b': 4}, ` +
	`'time': datetime.datetime(2001, 2, 3, 4, 5, 6, 7), ` +
	`'wide': [9223372036854775807, -9223372036854775808, 18446744073709551615, 9007199254740993], ` +
	`'float': [1.0, 0.1], 'text': 'ž🧂\n', 'empty': ['', [], {}, None, False, 0]}`

// quoted is the repr of a text that holds a repr.
func quoted(repr string) string { return `"` + strings.ReplaceAll(repr, `\`, `\\`) + `"` }

func values() []check {
	seen := quoted("((" + odd + ",), {'named': " + odd + "})")
	return []check{
		{name: "as arguments", both: true, do: runner("probe.arguments", "web*"), want: "[" + seen + ", " + seen + "]"},
		{name: "as returns", both: true, do: command("web*", "odd.values"), want: each(odd, "web1", "web2")},
		{name: "in pillar", do: command("*", "odd.pillar"), want: each(quoted(odd), everyone...)},
		{name: "in the mine", want: each(quoted("{'web1': "+odd+"}"), everyone...), do: func(s seat) string {
			s.salt("web1", "mine.send", "odd.values")
			return eventually(each(quoted("{'web1': "+odd+"}"), everyone...), func() string { return s.salt("*", "odd.mine", "web1") })
		}},
		{name: "empty and false returns", do: runner("probe.empties", "db1"), want: "[('', 0), ([], 0), ({}, 0), (None, 0), (False, 0), (0, 0)]"},
	}
}
