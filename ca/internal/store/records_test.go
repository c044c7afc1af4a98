package store

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/record"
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

func TestRecordsAreUnchangedWhenMostOfTheirKindHaveGone(t *testing.T) {
	const all, remaining = 3000, 10
	key := func(i int) string { return fmt.Sprint("ca.cert.", i) }
	table := recordTable{}
	for i := range all {
		table.put(key(i), storedRecord{uint64(i + 1), record.Keep([]byte(key(i)))})
	}
	for i := remaining; i < all; i++ {
		table.remove(key(i))
	}
	for i := range remaining {
		if got := table.get(key(i)); got.version != uint64(i+1) || string(got.data.Bytes()) != key(i) {
			t.Errorf("%s has version %d and %q", key(i), got.version, got.data.Bytes())
		}
	}
}
