package target_test

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
)

func TestGlob(t *testing.T) {
	for _, c := range []struct {
		pattern, id string
		want        bool
	}{
		{"*", "a.b", true}, {"*", "a\nb", true}, {"", "a", false}, {"web", "WEB", false}, {"?", "é", true},
		{"a*b*c", "abbbcbc", true}, {"a*b", "abc", false}, {`\*`, `\a`, true}, {"{a,b}", "a", false},
		{"[a-c]", "b", true}, {"[!a-c]", "b", false}, {"[^a]", "b", false}, {"[^a]", "^", true},
		{"[]]", "]", true}, {"[!]]", "a", true}, {"[a-]", "-", true}, {"[a", "[a", true}, {"[]", "[]", true},
		{strings.Repeat("*a", 400) + "b", strings.Repeat("a", 255), false},
	} {
		if got := target.Glob(c.pattern, c.id); got != c.want {
			t.Errorf("%.40q on %.40q gave %t", c.pattern, c.id, got)
		}
	}
}

// words returns all texts of up to n letters of alphabet.
func words(alphabet string, n int) []string {
	all := []string{""}
	for i := 0; utf8.RuneCountInString(all[i]) < n; i++ {
		for _, letter := range alphabet {
			all = append(all, all[i]+string(letter))
		}
	}
	return all
}

func TestNarrowingNeverSkipsWhatPythonMatches(t *testing.T) {
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Skip("python3 is not installed")
	}
	patterns, ids := words("a*?[]!", 4)[1:], words("ab]![-^é", 2)[1:]
	for _, set := range words(`aé-!^]\`, 4) {
		patterns = append(patterns, "["+set+"]")
	}
	for _, set := range words("ac-!", 6) {
		patterns = append(patterns, "["+set+"]")
	}
	input, err := json.Marshal([][]string{patterns, ids})
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), python, "-W", "ignore", "-c", `
import fnmatch, json, re, sys
patterns, ids = json.load(sys.stdin.buffer)
for pattern in patterns:
    try:
        print("".join("01"[fnmatch.fnmatchcase(id, pattern)] for id in ids))
    except re.error:
        print("0" * len(ids))
`)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	rows := strings.Fields(string(output))
	if err != nil || len(rows) != len(patterns) {
		t.Fatalf("Python gave %d rows, %v", len(rows), err)
	}
	for p, pattern := range patterns {
		hint := target.Hint{Glob: pattern}
		for i, id := range ids {
			want, certain, sent := rows[p][i] == '1', target.Glob(pattern, id), hint.Matches(id, target.Key{})
			// Only a range can be in doubt.
			if want && !sent || certain && !want || certain != sent && !strings.Contains(pattern, "-") {
				t.Fatalf("%q on %q: Python %t, certain %t, sent %t", pattern, id, want, certain, sent)
			}
		}
	}
}

func FuzzTarget(f *testing.F) {
	f.Add("web*.e?", "web1.eu")
	f.Add("[!a-c][]x][z-a]*", "d]é")
	f.Add("db,a,b", "a,b")
	f.Add(string(salt.Map{}.With("tgt_type", salt.Str("list")).With("tgt", salt.List(salt.Str("db"))).Pack()), "db")
	f.Fuzz(func(t *testing.T, tgt, id string) {
		of := func(kind string) target.Hint {
			return target.Of(salt.Map{}.With("tgt_type", salt.Str(kind)).With("tgt", salt.Str(tgt)), slices.Values([]string{id}))
		}
		certain := target.Glob(tgt, id)
		if certain && !matches(of("glob"), id) || slices.Contains(strings.Split(tgt, ","), id) && !matches(of("list"), id) {
			t.Errorf("%q skips %q", tgt, id)
		}
		if !strings.Contains(tgt, "[") && utf8.ValidString(id) && len(tgt) < 500 {
			plain, err := regexp.Compile(`(?s)^` + strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(tgt)) + `$`)
			if err == nil && plain.MatchString(id) != certain {
				t.Errorf("%q on %q gave %t", tgt, id, certain)
			}
		}
		if job, err := salt.ParseMap(salt.Value(tgt)); err == nil {
			hint := target.Of(job, slices.Values([]string{id}))
			for key := range hint.Keys() {
				if !hint.Matches("", key) {
					t.Errorf("%x is listed, but skipped", key)
				}
			}
		}
		matches(target.Hint{List: true, IDs: []byte(tgt)}, id)
	})
}
