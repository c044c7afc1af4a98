// Package salt is Salt's wire format: its values, its two layers of
// encryption, and the messages of a master and of a minion. It does no I/O
// except to read the master's event bus.
package salt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/saltgate/saltgate/internal/base/pack"
)

// Value is one packed value, kept as its bytes. Decoding and packing again
// would lose map order, integer keys and text that is not UTF-8.
type Value []byte

// Nil is Python's None.
func Nil() Value { return Value{0xc0} }

// Bool packs b.
func Bool(b bool) Value { return pack.Encode(b) }

// Int packs n.
func Int(n int64) Value { return pack.Encode(n) }

// Str packs text or binary as Salt does: as str, and without the str8 form.
func Str[T ~string | ~[]byte](s T) Value {
	return append(head(make(Value, 0, len(s)+5), len(s), 32, 0xa0, 0xda), s...)
}

// List packs items.
func List(items ...Value) Value {
	v := head(nil, len(items), 16, 0x90, 0xdc)
	for _, item := range items {
		v = append(v, item...)
	}
	return v
}

func head(v Value, n, fixLimit int, fix, wide byte) Value {
	switch {
	case n < fixLimit:
		return append(v, fix|byte(n))
	case n < 1<<16:
		return binary.BigEndian.AppendUint16(append(v, wide), uint16(n))
	default:
		return binary.BigEndian.AppendUint32(append(v, wide+1), uint32(n))
	}
}

func (v Value) is(kind pack.Kind) (pack.Head, bool) {
	h, err := pack.ReadHead(v)
	return h, err == nil && h.Kind == kind
}

// IsNil reports whether v is None or absent.
func (v Value) IsNil() bool { return len(v) == 0 || v[0] == 0xc0 }

// IsList reports whether v is a list.
func (v Value) IsList() bool { _, ok := v.is(pack.List); return ok }

// IsMap reports whether v is a map.
func (v Value) IsMap() bool { _, ok := v.is(pack.Map); return ok }

// IsExt reports whether v is an extension. Salt reads one of a type that it does
// not know as text, which Text does not.
func (v Value) IsExt() bool {
	return len(v) > 0 && (v[0] >= 0xc7 && v[0] <= 0xc9 || v[0] >= 0xd4 && v[0] <= 0xd8)
}

// Bytes returns the content of a str or bin, without copying it.
func (v Value) Bytes() ([]byte, bool) {
	h, ok := v.is(pack.Text)
	if !ok || h.Size+h.Len != len(v) {
		return nil, false
	}
	return v[h.Size:], true
}

// Text returns the content of a str or bin, and "" for anything else.
func (v Value) Text() string {
	b, _ := v.Bytes()
	return string(b)
}

// Int returns v if it is an integer that an int64 holds.
func (v Value) Int() (int64, bool) {
	n, err := pack.Decode[int64](v)
	// The library turns a uint64 (0xcf) that is too large into a negative number.
	if err != nil || v.IsNil() || v[0] == 0xcf && n < 0 {
		return 0, false
	}
	return n, true
}

// Bool returns v if it is a boolean.
func (v Value) Bool() (value, ok bool) {
	ok = len(v) == 1 && v[0]&^1 == 0xc2
	return ok && v[0] == 0xc3, ok
}

// Items yields the items of a list, and nothing for anything else.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		h, ok := v.is(pack.List)
		if !ok {
			return
		}
		rest := []byte(v[h.Size:])
		for range h.Len {
			item, after, err := pack.Split(rest)
			if err != nil || !yield(item) {
				return
			}
			rest = after
		}
	}
}

// Pairs yields the keys and values of a map, and nothing for anything else.
func (v Value) Pairs() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		h, ok := v.is(pack.Map)
		if !ok {
			return
		}
		rest := []byte(v[h.Size:])
		for range h.Len {
			key, after, err := pack.Split(rest)
			if err != nil {
				return
			}
			value, after, err := pack.Split(after)
			if err != nil || !yield(key, value) {
				return
			}
			rest = after
		}
	}
}

// Get returns the value under a text key of a map, or nil. It checks nothing, so the guard uses ParseMap.
func (v Value) Get(key string) Value {
	for name, value := range v.Pairs() {
		if name.Text() == key {
			return value
		}
	}
	return nil
}

// WithField returns a map with one more field, whatever its other keys are. Anything else stays as it is.
func (v Value) WithField(key string, value Value) Value {
	h, isMap := v.is(pack.Map)
	if !isMap || v.Get(key) != nil {
		return v
	}
	return slices.Concat(head(nil, h.Len+1, 16, 0x80, 0xde), v[h.Size:], Str(key), value)
}

// Replacing is WithField, in place of any value that the key has.
func (v Value) Replacing(key string, value Value) Value {
	var others Value
	count := 0
	for name, old := range v.Pairs() {
		if name.Text() != key {
			others = append(append(others, name...), old...)
			count++
		}
	}
	return slices.Concat(head(nil, count+1, 16, 0x80, 0xde), others, Str(key), value)
}

// Field is one entry of a Map.
type Field struct {
	Key   string
	Value Value
}

// Map is the top level of a load: text keys in their order, values unparsed.
type Map []Field

// maxFields is far above the largest map that is split, a minion's options.
const maxFields = 4096

// ParseMap splits a map. It refuses a repeated key, because we would check one
// of the two values and Python would use the other.
func ParseMap(v Value) (Map, error) {
	if err := pack.Check(v); err != nil {
		return nil, err
	}
	h, ok := v.is(pack.Map)
	if !ok {
		return nil, errors.New("not a map")
	}
	if h.Len > maxFields {
		return nil, fmt.Errorf("map has %d keys, above the limit of %d", h.Len, maxFields)
	}
	m := make(Map, 0, h.Len)
	seen := make(map[string]bool, h.Len)
	for key, value := range v.Pairs() {
		b, ok := key.Bytes()
		if !ok {
			return nil, errors.New("map has a key that is not text")
		}
		name := string(b)
		if seen[name] {
			return nil, fmt.Errorf("map has the key %.64q twice", name)
		}
		seen[name] = true
		m = append(m, Field{name, value})
	}
	return m, nil
}

// Get returns the value under key, or nil.
func (m Map) Get(key string) Value {
	for _, f := range m {
		if f.Key == key {
			return f.Value
		}
	}
	return nil
}

// With returns a copy of m with key set, in its old place if it had one.
func (m Map) With(key string, v Value) Map {
	m = append(make(Map, 0, len(m)+1), m...)
	for i := range m {
		if m[i].Key == key {
			m[i].Value = v
			return m
		}
	}
	return append(m, Field{key, v})
}

// Without returns a copy of m that lacks keys.
func (m Map) Without(keys ...string) Map {
	return slices.DeleteFunc(slices.Clone(m), func(f Field) bool { return slices.Contains(keys, f.Key) })
}

// Pack joins the map again.
func (m Map) Pack() Value {
	size := 5
	for _, f := range m {
		size += 5 + len(f.Key) + len(f.Value)
	}
	v := head(make(Value, 0, size), len(m), 16, 0x80, 0xde)
	for _, f := range m {
		v = append(head(v, len(f.Key), 32, 0xa0, 0xda), f.Key...)
		v = append(v, f.Value...)
	}
	return v
}
