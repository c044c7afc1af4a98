package parity

import "strings"

// withOwnMaster is a run of `salt` whose result has OWN for the name of the master that ran it.
func withOwnMaster(args ...string) func(seat) string {
	return func(s seat) string { return strings.ReplaceAll(s.salt(args...), s.master.ID, "OWN") }
}

// origins are the cases that show which master has served a job. Each has a state and a pillar that name it.
func origins() []check {
	return []check{
		{name: "a file", both: true, do: withOwnMaster("*", "cp.get_file_str", "salt://origin.sls"), has: []string{"from OWN"}},
		{name: "pillar", both: true, do: withOwnMaster("*", "pillar.items"), has: []string{"'origin'"}},
		{name: "a state run", both: true, do: withOwnMaster("*", "state.apply", "origin"), has: []string{"from OWN with OWN"}},
		{
			name: "where `publish.runner` runs", both: true,
			do: withOwnMaster("*", "publish.runner", "probe.where"), want: each("'OWN'", everyone...),
		},
	}
}
