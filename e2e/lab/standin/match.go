package standin

import (
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// matches reports whether a glob, list or grain target takes in a minion.
func matches(tgt salt.Value, kind, id string, grains salt.Value) bool {
	switch kind {
	case "", "glob":
		return target.Glob(tgt.Text(), id)
	case "list":
		return slices.Contains(listed(tgt), id)
	case "grain":
		at := strings.LastIndex(tgt.Text(), ":")
		if at < 0 {
			return false
		}
		found := lookup(grains, tgt.Text()[:at])
		return slices.ContainsFunc(append(slices.Collect(found.Items()), found), func(v salt.Value) bool {
			return v != nil && target.Glob(strings.ToLower(tgt.Text()[at+1:]), strings.ToLower(plain(v)))
		})
	}
	return false
}

func listed(tgt salt.Value) []string {
	if tgt.IsList() {
		return texts(tgt)
	}
	return strings.Split(tgt.Text(), ",")
}

// lookup follows a path such as "a:b" through nested maps.
func lookup(v salt.Value, path string) salt.Value {
	for key := range strings.SplitSeq(path, ":") {
		v = mapOf(v).Get(key)
	}
	return v
}
