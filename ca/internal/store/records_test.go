package store

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryPrefixListsItsKeys(t *testing.T) {
	all := []string{"ca", "ca.", "ca.fleet", "ca.fleet.a", "ca.fleet.ab", "ca.fleets.a", "ca.told.roster.a.minion.x", "roster.a.manifest"}
	table := recordTable{}
	for _, key := range append(all, "ca.fleet.gone", "roster.gone.manifest") {
		table.put(key, storedRecord{version: 1})
	}
	table.remove("ca.fleet.gone")
	table.remove("roster.gone.manifest")
	for _, key := range all {
		for length := range len(key) + 1 {
			prefix := key[:length]
			want := slices.DeleteFunc(slices.Clone(all), func(other string) bool { return !strings.HasPrefix(other, prefix) })
			if got := table.keys(prefix); !slices.Equal(got, want) {
				t.Errorf("%q lists %q, want %q", prefix, got, want)
			}
		}
	}
}
