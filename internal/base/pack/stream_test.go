package pack_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/saltgate/saltgate/internal/base/pack"
)

// stalling fails the test if more is read than the peer has sent.
type stalling struct{ t *testing.T }

func (s stalling) Read([]byte) (int, error) {
	s.t.Error("it waits for bytes beyond the value")
	return 0, io.EOF
}

func TestReadTakesOneValueAtATime(t *testing.T) {
	values := [][]byte{
		pack.Encode(7), pack.Encode(strings.Repeat("x", 70_000)), pack.Encode(map[string][]int{"a": {1, 1 << 40}}),
		pack.Encode([]string{}), {0xc7, 2, 78, 'a', 'b'}, pack.Encode(make([]bool, 300)),
	}
	r := bufio.NewReader(iotest.OneByteReader(io.MultiReader(bytes.NewReader(bytes.Join(values, nil)), stalling{t})))
	for _, want := range values {
		if got, err := pack.Read(r, 1<<20); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %.20x, %v; want %.20x", got, err, want)
		}
	}
}

func TestReadRefusesWhatIsDeclaredAboveItsLimit(t *testing.T) {
	for _, start := range [][]byte{{0xdb, 0xff, 0xff, 0xff, 0xff}, {0xdd, 0, 0, 1, 0}, {0xde, 0, 60}, {0x92, 0xd9, 99}, {0xc1}} {
		if _, err := pack.Read(bufio.NewReader(io.MultiReader(bytes.NewReader(start), stalling{t})), 100); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("%x gave %v", start, err)
		}
	}
}

func FuzzReadAgreesWithSplit(f *testing.F) {
	f.Add(pack.Encode(map[string][]string{"head": {"a"}, "body": nil}))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := pack.Read(bufio.NewReader(bytes.NewReader(data)), len(data))
		want, _, malformed := pack.Split(data)
		if malformed == nil && (err != nil || !bytes.Equal(got, want)) || err == nil && !bytes.HasPrefix(data, got) {
			t.Errorf("Read gave %x, %v; Split gave %x, %v", got, err, want, malformed)
		}
	})
}
