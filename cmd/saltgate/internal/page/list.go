package page

import (
	"bytes"
	"iter"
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
	// appendText adds all that a search looks through, in lower case.
	appendText([]byte) []byte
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

// search keeps the rows that hold every word of q, and have the state if one is named. It holds only one screen of them.
func search[R row](all iter.Seq[R], query url.Values) list[R] {
	l := list[R]{Query: query.Get("q"), State: query.Get("state")}
	asked, _ := strconv.Atoi(query.Get("page"))
	counts, fits, page := map[string]int{}, matcher[R](l.Query), 1
	for r := range all {
		if !fits(r) {
			continue
		}
		counts[r.state()]++
		if l.State != "" && l.State != r.state() {
			continue
		}
		l.Found++
		if len(l.Rows) == pageSize && page < asked { // so one past the end is the last
			l.Rows, page = l.Rows[:0], page+1
		}
		if len(l.Rows) < pageSize {
			l.Rows = append(l.Rows, r)
		}
	}
	if l.State != "" {
		counts[l.State] += 0 // it stays chosen
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		l.States = append(l.States, stateCount{name, counts[name]})
	}
	l.First = (page-1)*pageSize + 1
	l.Last = l.First + len(l.Rows) - 1
	if page > 1 {
		l.Previous = with(query, "page", strconv.Itoa(page-1))
	}
	if l.Last < l.Found {
		l.Next = with(query, "page", strconv.Itoa(page+1))
	}
	return l
}

func matcher[R row](query string) func(R) bool {
	const maxWords = 8
	words := bytes.Fields([]byte(strings.ToLower(query)))
	words = words[:min(len(words), maxWords)]
	var buffer []byte
	return func(r R) bool {
		if len(words) == 0 {
			return true
		}
		buffer = r.appendText(buffer[:0])
		return !slices.ContainsFunc(words, func(word []byte) bool { return !bytes.Contains(buffer, word) })
	}
}

// with returns a link to the same page, with one parameter changed.
func with(query url.Values, key, value string) string {
	changed := maps.Clone(query)
	changed.Set(key, value)
	return "?" + changed.Encode()
}

// link returns one to a page, with pairs of a parameter and its value.
func link(page string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return page + "?" + query.Encode()
}
