package parity

import (
	"fmt"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/salt"
)

func events() []check {
	return []check{
		{name: "the scheduler", has: []string{"Added job: tick", "test.echo returned tock", "Deleted Job tick"}, do: func(s seat) string {
			added := s.salt("web1", "schedule.add", "tick", "function=test.echo", "job_args=[tock]", "seconds=3")
			event := s.await("salt/job/", func(e salt.Map) bool { return e.Get("schedule").Text() == "tick" })
			return lines(added, event.Get("fun").Text()+" returned "+event.Get("return").Text(), s.salt("web1", "schedule.delete", "tick"))
		}},
		{name: "beacons", has: []string{"Added beacon: flag", "1 red"}, do: func(s seat) string {
			added := s.salt("web2", "beacons.add", "flag", "[{interval: 1}]")
			s.put("", s.minion("web2").Dir, "flag")
			const tag = "salt/beacon/web2/flag/raised"
			event := s.await(tag, from("web2"))
			return lines(added, fmt.Sprint(len(s.events(tag)), " ", event.Get("colour").Text()))
		}},
		{
			name: "reactors, which run once for an event",
			want: lines(each("True", everyone...), "heard\n", "heard\n", "heard\n"),
			do: func(s seat) string {
				results := []string{s.salt("*", "event.send", "parity/react", "word=heard")}
				for _, m := range s.Minions {
					eventually("heard", func() string { return read(m.Dir, "notes") })
				}
				s.salt("*", "test.ping") // a second reaction would have come by now
				for _, m := range s.Minions {
					results = append(results, read(m.Dir, "notes"))
				}
				return lines(results...)
			},
		},
		{name: "a job's events, on its master", both: true, want: "3 in all, 3 here", do: func(s seat) string {
			tag := "parity/heard/" + s.master.ID
			s.salt("*", "event.send", tag)
			for _, id := range everyone {
				s.await(tag, from(id))
			}
			return fmt.Sprintf("%d in all, %d here", len(s.events(tag)), len(s.buses[slices.Index(s.Masters, s.master)].Tagged(tag)))
		}},
		{name: "a job's events, on another master", has: []string{"/new", "/ret/web1", "'user'"}, do: func(s seat) string {
			jid := s.async("web1", "test.echo", "seen")
			var shown []string
			for _, end := range []string{"/new", "/ret/web1"} {
				there := func() []salt.Map { return s.buses[slices.Index(s.Masters, s.other)].Tagged("salt/job/" + jid + end) }
				eventually("true", func() string { return fmt.Sprint(len(there()) > 0) })
				for _, event := range there() {
					shown = append(shown, end+" "+fieldsOf(event))
				}
			}
			return lines(shown...)
		}},
		{
			name: "A minion's event with a tag of the master's",
			want: "1 fired",
			do: func(s seat) string {
				s.salt("db1", "event.send", "salt/cloud/parity")
				s.salt("db1", "event.send", "parity/after")
				s.await("parity/after", from("db1"))
				return fmt.Sprint(len(s.events("salt/cloud/parity")), " fired")
			},
			differs: &difference{
				"0 fired",
				"fired",
				"[dropped](security.md#what-the-bridge-refuses), as reactors would take it for the master's word",
			},
		},
	}
}

// fieldsOf shows an event, less what must differ between two runs, and what belongs to Salt's own envelope.
func fieldsOf(event salt.Map) string {
	var fields []string
	for _, field := range event.Without("saltgate_copy", "jid", "nonce", "ts", "tok") {
		if field.Key == "_stamp" {
			field.Value = salt.Int(int64(len(field.Value.Text())))
		}
		fields = append(fields, fmt.Sprintf("'%s': %s", field.Key, field.Value.JSON()))
	}
	slices.Sort(fields)
	return strings.Join(fields, ", ")
}

func keys() []check {
	return []check{
		{
			name: "`salt-key --list`",
			both: true,
			want: "{'minions': ['db1', 'web1', 'web2']}",
			do:   func(s seat) string { return s.on("salt-key", "--list", "accepted") },
		},
		{
			name: "The key that `salt-key --print` and `--finger` show",
			want: "the minion's: true",
			do: func(s seat) string {
				own := strings.Split(read(s.minion("web1").Dir, "pki", "minion.pub")+"\n\n", "\n")[2]
				return fmt.Sprint("the minion's: ", len(own) == 64 && strings.Contains(s.on("salt-key", "--print", "web1"), own))
			},
			differs: &difference{
				"the minion's: false",
				"the minion's key",
				"the bridge's key, since a minion is known by its [certificate](certificates.md)",
			},
		},
	}
}
