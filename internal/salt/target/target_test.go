package target_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
)

func matches(h target.Hint, id string) bool { return h.Matches(id, target.KeyOf(id)) }

func TestAJobIsNarrowedOnlyWhereThatIsCertain(t *testing.T) {
	fleet := []string{"web1", "WEB2", "db", "a,b"}
	for _, c := range []struct {
		kind, tgt salt.Value
		want      []string
	}{
		{nil, salt.Str("db"), []string{"db"}},
		{salt.Str("glob"), salt.Str("web*"), []string{"web1", "WEB2"}}, // Windows ignores case
		{salt.Str("glob"), salt.Str("none"), nil},
		{salt.Str("glob"), salt.Str(strings.Repeat("x", 2000)), fleet},
		{salt.Str("glob"), salt.Str("\xff"), fleet},
		{salt.Str("glob"), salt.Int(1), fleet},
		{salt.Str("list"), salt.List(salt.Str("db"), salt.Str("web1"), salt.Str("db"), salt.Int(1)), []string{"web1", "db"}},
		{salt.Str("list"), salt.List(), nil},
		{salt.Str("list"), salt.Str("db,a,b,web"), []string{"db", "a,b"}},
		{salt.Str("list"), salt.Nil(), fleet},
		{salt.Str("pcre"), salt.Str("db"), fleet},
		{salt.Str("compound"), salt.Str("not db"), fleet},
		{salt.Nil(), salt.Str("db"), fleet},
	} {
		job := salt.Map{}.With("tgt", c.tgt)
		if c.kind != nil {
			job = job.With("tgt_type", c.kind)
		}
		hint := target.Of(job, slices.Values(fleet))
		if got := slices.DeleteFunc(slices.Clone(fleet), func(id string) bool { return !matches(hint, id) }); !slices.Equal(got, c.want) {
			t.Errorf("%q %.40q went to %q, want %q", c.kind, c.tgt, got, c.want)
		}
	}
}

func TestALongListIsExactAndAHugeOneIsNotNarrowed(t *testing.T) {
	evens := func(n int) target.Hint {
		var ids []salt.Value
		for i := range n {
			ids = append(ids, salt.Str(strconv.Itoa(2*i)))
		}
		return target.Of(salt.Map{}.With("tgt_type", salt.Str("list")).With("tgt", salt.List(ids...)), nil)
	}
	hint := evens(500)
	keys := slices.Collect(hint.Keys())
	for i := range 1000 {
		id := strconv.Itoa(i)
		if want := i%2 == 0; matches(hint, id) != want || slices.Contains(keys, target.KeyOf(id)) != want {
			t.Errorf("id %s: want %t", id, want)
		}
	}
	if huge := evens(100_001); !matches(huge, "1") || len(huge.IDs) > 0 {
		t.Errorf("a huge list took %d bytes", len(huge.IDs))
	}
}
