package page

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const pageSize = 100

// row is an item of a list.
type row interface {
	state() string
	haystack() string // in lower case
}

// list is one screen of the rows that fit a query.
type list[R row] struct {
	Rows               []R
	Query, State       string
	States             []stateCount // among those that fit the words
	First, Last, Found int
	Previous, Next     string // links
}

type stateCount struct {
	Name  string
	Count int
}

// search keeps the rows that hold every word of q, and have the state if one is named.
func search[R row](all []R, query url.Values) list[R] {
	const maxWords = 8
	l := list[R]{Query: query.Get("q"), State: query.Get("state")}
	words := strings.Fields(strings.ToLower(l.Query))
	words = words[:min(len(words), maxWords)]
	counts := map[string]int{}
	var found []int
	for i := range all {
		if text := all[i].haystack(); !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
			counts[all[i].state()]++
			if l.State == "" || l.State == all[i].state() {
				found = append(found, i)
			}
		}
	}
	if l.State != "" {
		counts[l.State] += 0 // it stays chosen
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		l.States = append(l.States, stateCount{name, counts[name]})
	}
	asked, _ := strconv.Atoi(query.Get("page"))
	page := max(1, min(asked, (len(found)+pageSize-1)/pageSize))
	l.First, l.Last, l.Found = (page-1)*pageSize+1, min(page*pageSize, len(found)), len(found)
	for _, i := range found[l.First-1 : l.Last] {
		l.Rows = append(l.Rows, all[i])
	}
	link := func(page int) string {
		query.Set("page", strconv.Itoa(page))
		return "?" + query.Encode()
	}
	if page > 1 {
		l.Previous = link(page - 1)
	}
	if l.Last < l.Found {
		l.Next = link(page + 1)
	}
	return l
}
