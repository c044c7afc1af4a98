package pack

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// Read returns the next value of a stream that has no framing, unparsed. Memory
// follows the bytes that arrive, not the sizes that are declared.
func Read(r *bufio.Reader, limit int) ([]byte, error) {
	var value bytes.Buffer
	for left := 1; left > 0; left-- {
		h, err := peekHead(r, limit)
		if err != nil {
			return nil, err
		}
		size := h.Size
		switch h.Kind {
		case Scalar, Text:
			size += h.Len
		case List:
			left += h.Len
		case Map:
			left += 2 * h.Len
		}
		if value.Len()+size+left-1 > limit {
			return nil, fmt.Errorf("MessagePack value is above the limit of %d bytes", limit)
		}
		if _, err := io.CopyN(&value, r, int64(size)); err != nil {
			return nil, err
		}
	}
	return value.Bytes(), nil
}

// peekHead waits for no byte beyond the head, as none may follow for long.
func peekHead(r *bufio.Reader, limit int) (Head, error) {
	for n := 1; ; n++ {
		b, err := r.Peek(n)
		if err != nil {
			return Head{}, err
		}
		if h, err := readHead(b, limit); !errors.Is(err, errShort) {
			return h, err
		}
	}
}
