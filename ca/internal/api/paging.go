package api

import (
	"cmp"
	"encoding/base64"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// LimitOf returns the size of the page that is asked for.
func LimitOf(p caapi.Paging) (int, error) {
	if p.Limit < 0 || p.Limit > caapi.MaxLimit {
		return 0, refusal.New("pass another limit", "the limit must be from 1 to %d", caapi.MaxLimit)
	}
	return cmp.Or(p.Limit, caapi.DefaultLimit), nil
}

// PageOf returns one page of items, in the order of their keys. A cursor is a key, so a list that changes between two
// pages loses or repeats none of the items that stay.
func PageOf[T any](items []T, p caapi.Paging, keyOf func(T) string) (caapi.Page[T], error) {
	page := caapi.Page[T]{Items: []T{}}
	limit, err := LimitOf(p)
	if err != nil {
		return page, err
	}
	after, err := base64.RawURLEncoding.DecodeString(p.Cursor)
	if err != nil {
		return page, refusal.New("pass the last page's next", "%.40q is no cursor of this list", p.Cursor)
	}
	type keyed struct {
		key   string
		index int
	}
	var rest []keyed
	for i, item := range items {
		if key := keyOf(item); key > string(after) {
			rest = append(rest, keyed{key, i})
		}
	}
	slices.SortFunc(rest, func(a, b keyed) int { return cmp.Compare(a.key, b.key) })
	if len(rest) > limit {
		rest = rest[:limit]
		page.Next = base64.RawURLEncoding.EncodeToString([]byte(rest[limit-1].key))
	}
	for _, k := range rest {
		page.Items = append(page.Items, items[k.index])
	}
	return page, nil
}

// TimeKey sorts as the time does.
func TimeKey(t time.Time) string { return t.UTC().Format("20060102150405.000000000") }
