package salt

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/saltgate/saltgate/internal/base/pack"
)

// maxPlainDepth is far below the depth at which Python gives up.
const maxPlainDepth = 64

// IsPlain reports whether a well-formed value is one that a master would hand on as it is: text is UTF-8, keys are
// text, and there is no extension. Any other could make a listener on its event bus raise.
func (v Value) IsPlain() bool {
	_, isPlain := skipPlain(v, maxPlainDepth)
	return isPlain
}

func skipPlain(v Value, depth int) (rest Value, isPlain bool) {
	h, err := pack.ReadHead(v)
	if err != nil || depth == 0 || v.IsExt() {
		return nil, false
	}
	rest = v[h.Size:]
	switch h.Kind {
	case pack.Scalar:
		return rest[h.Len:], true
	case pack.Text:
		isBin := v[0] >= 0xc4 && v[0] <= 0xc6 // a master turns that into text
		return rest[h.Len:], !isBin && utf8.Valid(rest[:h.Len])
	case pack.Map:
		h.Len *= 2
	case pack.List:
	}
	for i := range h.Len {
		_, isText := rest.is(pack.Text)
		if h.Kind == pack.Map && i%2 == 0 && !isText {
			return nil, false
		}
		rest, isPlain = skipPlain(rest, depth-1)
		if !isPlain {
			return nil, false
		}
	}
	return rest, true
}

// JSON returns a well-formed value for people to read. Maps keep their order, and what JSON lacks becomes text.
func (v Value) JSON() []byte { return v.appendJSON(nil) }

func (v Value) appendJSON(out []byte) []byte {
	switch {
	case v.IsList():
		out = append(out, '[')
		separator := ""
		for item := range v.Items() {
			out = item.appendJSON(append(out, separator...))
			separator = ","
		}
		return append(out, ']')
	case v.IsMap():
		out = append(out, '{')
		separator := ""
		for key, value := range v.Pairs() {
			out = append(append(append(out, separator...), key.keyJSON()...), ':')
			out = value.appendJSON(out)
			separator = ","
		}
		return append(out, '}')
	}
	return append(out, v.scalarJSON()...)
}

// keyJSON makes text of a key. It leaves out the inside of a nested one, as each level would double the quoting of the next.
func (v Value) keyJSON() []byte {
	isNested := func(item Value) bool { return item.IsList() || item.IsMap() }
	if v.IsMap() || slices.ContainsFunc(slices.Collect(v.Items()), isNested) {
		return quote(fmt.Sprintf("(a key of %d bytes)", len(v)))
	}
	name := v.JSON()
	if name[0] != '"' {
		return quote(string(name))
	}
	return name
}

func (v Value) scalarJSON() []byte {
	if v.IsNil() {
		return []byte("null")
	}
	if text, ok := v.Bytes(); ok {
		return quote(string(text))
	}
	if h, err := pack.ReadHead(v); err == nil && v.IsExt() {
		return quote(string(v[h.Size+1:])) // Salt's datetime is text
	}
	if is, ok := v.Bool(); ok {
		return fmt.Append(nil, is)
	}
	if n, ok := v.Int(); ok {
		return fmt.Append(nil, n)
	}
	if n, err := pack.Decode[uint64](v); err == nil {
		return fmt.Append(nil, n)
	}
	n, _ := pack.Decode[float64](v) // nothing else is left
	if math.IsNaN(n) || math.IsInf(n, 0) {
		return quote(fmt.Sprint(n))
	}
	return fmt.Append(nil, n)
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // any text can be quoted
	return quoted
}
