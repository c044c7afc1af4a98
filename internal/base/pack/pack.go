// Package pack reads MessagePack from strangers. The library trusts declared
// lengths and recurses without limit, so every value is measured here first.
package pack

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
)

// MaxDepth is how deeply values may nest. Salt's own packer stops at 511.
const MaxDepth = 512

var (
	errShort = errors.New("MessagePack value is cut short")
	errCount = errors.New("MessagePack value is cut short, or above the limit")
	// ErrDeep marks a value that is sound but for its depth.
	ErrDeep = fmt.Errorf("MessagePack value nests deeper than %d", MaxDepth)
)

// Kind is the family of a packed value.
type Kind int

// The families that callers tell apart.
const (
	Scalar Kind = iota
	Text        // str or bin: Salt does not distinguish them
	List
	Map
)

// Head describes the start of a packed value.
type Head struct {
	Kind Kind
	Size int // bytes of the head itself
	Len  int // bytes that follow, or items of a list, or pairs of a map
}

// ReadHead parses the head of the value that starts b.
func ReadHead(b []byte) (Head, error) { return readHead(b, len(b)) }

// readHead refuses a count above limit.
func readHead(b []byte, limit int) (Head, error) {
	if len(b) == 0 {
		return Head{}, errShort
	}
	switch c := b[0]; {
	case c <= 0x7f, c >= 0xe0, c == 0xc0, c == 0xc2, c == 0xc3:
		return Head{Scalar, 1, 0}, nil
	case c <= 0x8f:
		return Head{Map, 1, int(c & 0x0f)}, nil
	case c <= 0x9f:
		return Head{List, 1, int(c & 0x0f)}, nil
	case c <= 0xbf:
		return Head{Text, 1, int(c & 0x1f)}, nil
	case c == 0xc1:
		return Head{}, errors.New("byte 0xc1 is not MessagePack")
	case c <= 0xc6: // bin
		return counted(b, limit, Text, 1<<(c-0xc4), 0)
	case c <= 0xc9: // ext, whose type byte follows the length
		return counted(b, limit, Scalar, 1<<(c-0xc7), 1)
	case c <= 0xcb: // float
		return Head{Scalar, 1, 4 << (c - 0xca)}, nil
	case c <= 0xd3: // uint, int
		return Head{Scalar, 1, 1 << (c & 3)}, nil
	case c <= 0xd8: // fixext
		return Head{Scalar, 1, 1 + 1<<(c-0xd4)}, nil
	case c <= 0xdb:
		return counted(b, limit, Text, 1<<(c-0xd9), 0)
	case c <= 0xdd:
		return counted(b, limit, List, 2<<(c-0xdc), 0)
	default:
		return counted(b, limit, Map, 2<<(c-0xde), 0)
	}
}

func counted(b []byte, limit int, kind Kind, width, extra int) (Head, error) {
	if len(b) <= width {
		return Head{}, errShort
	}
	var n uint64
	for _, c := range b[1 : 1+width] {
		n = n<<8 | uint64(c)
	}
	if n > uint64(limit) {
		return Head{}, errCount
	}
	return Head{kind, 1 + width, int(n) + extra}, nil
}

// Split returns the first value in b, unparsed, and what follows it.
func Split(b []byte) (first, rest []byte, err error) {
	rest, err = skip(b, MaxDepth)
	if err != nil {
		return nil, nil, err
	}
	n := len(b) - len(rest)
	return b[:n:n], rest, nil
}

// SplitAnyDepth is Split for a value that will only be passed over.
func SplitAnyDepth(b []byte) (first, rest []byte, err error) {
	rest = b
	for left := 1; left > 0; left-- {
		h, err := ReadHead(rest)
		if err != nil {
			return nil, nil, err
		}
		rest = rest[h.Size:]
		switch h.Kind {
		case Map:
			left += 2 * h.Len
		case List:
			left += h.Len
		case Scalar, Text:
			if h.Len > len(rest) {
				return nil, nil, errShort
			}
			rest = rest[h.Len:]
		}
		if left > len(rest)+1 { // each value takes a byte
			return nil, nil, errShort
		}
	}
	return b[:len(b)-len(rest)], rest, nil
}

func skip(b []byte, depth int) ([]byte, error) {
	h, err := ReadHead(b)
	if err != nil {
		return nil, err
	}
	b = b[h.Size:]
	switch h.Kind {
	case Scalar, Text:
		if h.Len > len(b) {
			return nil, errShort
		}
		return b[h.Len:], nil
	case Map:
		h.Len *= 2
	case List:
	}
	if depth == 0 {
		return nil, ErrDeep
	}
	for range h.Len {
		b, err = skip(b, depth-1)
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// Check reports whether b is exactly one well-formed value.
func Check(b []byte) error {
	_, rest, err := Split(b)
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%d stray bytes follow the MessagePack value", len(rest))
	}
	return err
}

// Decode unpacks one of our own messages. Unknown fields are skipped, which is
// how a format gains fields.
func Decode[T any](b []byte) (v T, err error) {
	if err := Check(b); err != nil {
		return v, err
	}
	// The library panics on some well-formed values, such as nil for a time.
	defer func() {
		if p := recover(); p != nil {
			v, err = *new(T), fmt.Errorf("MessagePack value does not fit %T: %v", v, p)
		}
	}()
	err = msgpack.Unmarshal(b, &v)
	return v, err
}

// Encode packs one of our own messages. It panics on a type that MessagePack
// cannot hold, which no input can cause.
func Encode[T any](v T) []byte { return Append(nil, v) }

// Append is Encode that adds to a buffer. One with enough room spares a large message a second copy.
func Append[T any](to []byte, v T) []byte {
	buf := bytes.NewBuffer(to)
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(buf)
	enc.UseCompactInts(true)
	if err := enc.Encode(v); err != nil {
		panic(fmt.Sprintf("pack %T: %v", v, err))
	}
	return buf.Bytes()
}
