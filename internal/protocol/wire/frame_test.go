package wire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

var frames = []wire.Frame{
	{Hello: &wire.Hello{Version: wire.Version, Instance: "i", Cursor: []byte{1}, Software: "s", Salt: "3008"}},
	{Call: &wire.Call{ID: 1, Bridge: "m", Body: []byte{2}}},
	{Fetch: &wire.Fetch{ID: 2, Job: []byte{3}, Index: 4}},
	{Taken: &wire.Taken{Jobs: 5}},
	{Welcome: &wire.Welcome{Version: wire.Version, Time: time.Unix(1_900_000_000, 6), Region: "eu"}},
	{Manifest: []byte{7}},
	{Bridges: &wire.Bridges{Live: []wire.Bridge{{ID: "m", Boot: "b", Ready: true}}}},
	{Bridges: &wire.Bridges{}},
	{Job: &wire.Job{Head: []byte{8}, Sig: []byte{9}}},
	{Cancel: []byte{10}},
	{Answer: &wire.Answer{ID: 1, Error: "e"}},
	{Answer: &wire.Answer{}},
	{Notice: &wire.Reason{Text: "n"}},
	{Move: &wire.Reason{}},
	{Ping: &wire.Ping{}},
	{Ping: &wire.Ping{Answer: true}},
	{Close: &wire.Reason{Text: "c", Hint: "h"}},
}

func framed(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestEveryFrameArrivesAsItWasSent(t *testing.T) {
	var stream bytes.Buffer
	for _, f := range frames {
		stream.Write(f.Encode())
	}
	for _, want := range frames {
		if got, err := wire.ReadFrame(iotest.OneByteReader(&stream)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q came as %q, %v", want.Encode(), got.Encode(), err)
		}
	}
}

func TestWhatALaterReleaseAddsIsSkipped(t *testing.T) {
	later := framed(pack.Encode(map[string]map[string]int{"taken": {"jobs": 2, "mood": 1}, "dance": {"steps": 3}}))
	if got, err := wire.ReadFrame(bytes.NewReader(later)); err != nil || !reflect.DeepEqual(got, wire.Frame{Taken: &wire.Taken{Jobs: 2}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMalformedFramesAreNamed(t *testing.T) {
	for why, stream := range map[string][]byte{
		"HTTP":           []byte("HTTP/1.1 200 OK\r\n"),
		"too long":       binary.BigEndian.AppendUint32(nil, wire.MaxFrame+1),
		"empty":          framed(nil),
		"not a map":      framed([]byte{0xa1, 'a'}),
		"stray bytes":    framed([]byte{0x80, 0x80}),
		"a lying length": framed([]byte("\x81\xa8manifest\xc6\xff\xff\xff\xff")),
		"nil for a time": framed([]byte("\x81\xa7welcome\x81\xa4time\xc0")),
		"deep nesting":   framed([]byte("\x81\xa1x" + strings.Repeat("\x91", 60_000) + "\xc0")),
	} {
		if _, err := wire.ReadFrame(bytes.NewReader(stream)); !errors.Is(err, wire.ErrMalformed) || fault.Hint(err) == "" {
			t.Errorf("%s gave %v", why, err)
		}
	}
}

func TestAPeersReasonIsCutShort(t *testing.T) {
	long := strings.Repeat("%s", 30_000)
	err := (&wire.Reason{Text: long, Hint: long}).Err()
	for _, text := range []string{err.Error(), fault.Hint(err)} {
		if text == "" || len(text) > 1000 || !strings.HasPrefix(long, text) {
			t.Errorf("got %.100q, of %d bytes", text, len(text))
		}
	}
}

func FuzzReadFrame(f *testing.F) {
	for _, frame := range frames {
		f.Add(frame.Encode()[4:])
	}
	f.Add(ping.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, stream := range [][]byte{data, framed(data)} {
			frame, err := wire.ReadFrame(bytes.NewReader(stream))
			if err != nil {
				continue
			}
			body := frame.Encode()[4:]
			if again, err := pack.Decode[wire.Frame](body); err != nil || !bytes.Equal(again.Encode()[4:], body) {
				t.Errorf("%x came back as %x, %v", body, again.Encode()[4:], err)
			}
		}
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
