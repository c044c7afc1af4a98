// Package target narrows a job to the minions that it may be for. Narrowing
// only saves bytes: the minion decides, so doubt always means "send it".
package target

import (
	"bytes"
	"crypto/sha256"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/saltgate/saltgate/internal/salt"
)

const (
	maxGlob = 1024    // bounds the work of one match
	maxIDs  = 100_000 // keeps a hint within one NATS message
)

// Key stands for an id in a list. A collision only sends a job to one more.
type Key [8]byte

// KeyOf returns id's key.
func KeyOf(id string) Key {
	sum := sha256.Sum256([]byte(id))
	return Key(sum[:])
}

// Hint says who may match a job. The zero Hint is the whole fleet.
type Hint struct {
	Glob string `msgpack:"glob,omitempty"`
	List bool   `msgpack:"list,omitempty"`
	IDs  []byte `msgpack:"ids,omitempty"` // of a list: sorted Keys, end to end
}

// Of returns the hint for a job. Salt matches a list that is written as text by
// substring, which is why it needs the enrolled ids.
func Of(job salt.Map, enrolled iter.Seq[string]) Hint {
	tgt, kind := job.Get("tgt"), job.Get("tgt_type")
	text, isText := tgt.Bytes()
	var keys []Key
	switch {
	case (kind == nil || kind.Text() == "glob") && isText && len(text) <= maxGlob:
		return Hint{Glob: string(text)}
	case kind.Text() == "list" && isText:
		padded := "," + string(text) + ","
		for id := range enrolled {
			if strings.Contains(padded, ","+id+",") {
				keys = append(keys, KeyOf(id))
			}
		}
	case kind.Text() == "list" && tgt.IsList():
		for item := range tgt.Items() {
			keys = append(keys, KeyOf(item.Text()))
		}
	default:
		return Hint{}
	}
	return ofKeys(keys)
}

// OfList returns the hint for just these minions.
func OfList(ids iter.Seq[string]) Hint {
	var keys []Key
	for id := range ids {
		keys = append(keys, KeyOf(id))
	}
	return ofKeys(keys)
}

func ofKeys(keys []Key) Hint {
	if len(keys) > maxIDs {
		return Hint{}
	}
	slices.SortFunc(keys, func(a, b Key) int { return bytes.Compare(a[:], b[:]) })
	h := Hint{List: true}
	for _, key := range slices.Compact(keys) {
		h.IDs = append(h.IDs, key[:]...)
	}
	return h
}

// Keys yields the keys of a list.
func (h Hint) Keys() iter.Seq[Key] {
	return func(yield func(Key) bool) {
		for b := h.IDs; len(b) >= len(Key{}) && yield(Key(b)); {
			b = b[len(Key{}):]
		}
	}
}

// Literal returns the key of a glob's lower case, if it has no wildcard. Only an id
// with the same lower case can then match.
func (h Hint) Literal() (Key, bool) {
	if h.List || h.Glob == "" || len(h.Glob) > maxGlob || strings.ContainsAny(h.Glob, "*?[") || !utf8.ValidString(h.Glob) {
		return Key{}, false
	}
	return KeyOf(strings.ToLower(h.Glob)), true
}

// Matches reports whether the job may be for the minion with id, whose key is key.
func (h Hint) Matches(id string, key Key) bool {
	if h.List {
		const size = len(Key{})
		low, high := 0, len(h.IDs)/size
		for low < high {
			mid := (low + high) / 2
			switch order := bytes.Compare(h.IDs[mid*size:][:size], key[:]); {
			case order == 0:
				return true
			case order < 0:
				low = mid + 1
			default:
				high = mid
			}
		}
		return false
	}
	if h.Glob == "" || h.Glob == "*" || len(h.Glob) > maxGlob {
		return true
	}
	// A minion on Windows ignores case.
	return match(h.Glob, id, true) || match(strings.ToLower(h.Glob), strings.ToLower(id), true)
}
