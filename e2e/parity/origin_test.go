package parity

import "strings"

// origins are the cases that show which master has served a job. Each has a state and a pillar that name it.
func origins() []check {
	own := func(args ...string) func(seat) string {
		return func(s seat) string { return strings.ReplaceAll(s.salt(args...), s.master.ID, "OWN") }
	}
	return []check{
		{name: "a file", both: true, do: own("*", "cp.get_file_str", "salt://origin.sls"), has: []string{"from OWN"}},
		{name: "pillar", both: true, do: own("*", "pillar.items"), has: []string{"'origin'"}},
		{name: "a state run", both: true, do: own("*", "state.apply", "origin"), has: []string{"from OWN with OWN"}},
		{name: "where `publish.runner` runs", both: true, do: own("*", "publish.runner", "probe.where"), want: each("'OWN'", everyone...)},
	}
}
