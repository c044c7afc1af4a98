package saltconf

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/yamlfile"
)

// maxMergeDepth is deeper than any setting, and ends a map that holds itself.
const maxMergeDepth = 8

// merge is Salt's dictupdate: maps merge by key, lists gain the items that they
// lack, and anything else is replaced.
func merge(old, next *yaml.Node, depth int) *yaml.Node {
	if old == nil || depth == 0 {
		return next
	}
	old, next = yamlfile.Resolve(old), yamlfile.Resolve(next)
	if old.Kind != next.Kind || old.Kind == yaml.ScalarNode {
		return next
	}
	both := *next
	both.Content = slices.Clone(old.Content)
	if next.Kind == yaml.SequenceNode {
		for _, item := range next.Content {
			if !slices.ContainsFunc(old.Content, func(had *yaml.Node) bool { return sameScalar(had, item) }) {
				both.Content = append(both.Content, item)
			}
		}
		return &both
	}
	for pair := range slices.Chunk(next.Content, 2) {
		at := 0
		for at < len(old.Content) && !sameScalar(old.Content[at], pair[0]) {
			at += 2
		}
		if at < len(old.Content) {
			both.Content[at+1] = merge(old.Content[at+1], pair[1], depth-1)
		} else {
			both.Content = append(both.Content, pair...)
		}
	}
	return &both
}

func sameScalar(a, b *yaml.Node) bool {
	return a.Kind == yaml.ScalarNode && b.Kind == yaml.ScalarNode && a.Value == b.Value
}
