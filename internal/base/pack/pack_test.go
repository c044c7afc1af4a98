package pack

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

// formats holds one whole value of each format in MessagePack's specification.
var formats = map[string]Head{
	"\x00": {Scalar, 1, 0}, "\x7f": {Scalar, 1, 0}, "\xe0": {Scalar, 1, 0}, "\xff": {Scalar, 1, 0},
	"\xc0": {Scalar, 1, 0}, "\xc2": {Scalar, 1, 0}, "\xc3": {Scalar, 1, 0},
	"\xca1234": {Scalar, 1, 4}, "\xcb12345678": {Scalar, 1, 8},
	"\xcc1": {Scalar, 1, 1}, "\xcd12": {Scalar, 1, 2}, "\xce1234": {Scalar, 1, 4}, "\xcf12345678": {Scalar, 1, 8},
	"\xd01": {Scalar, 1, 1}, "\xd112": {Scalar, 1, 2}, "\xd21234": {Scalar, 1, 4}, "\xd312345678": {Scalar, 1, 8},
	"\xd4N1": {Scalar, 1, 2}, "\xd5N12": {Scalar, 1, 3}, "\xd6N1234": {Scalar, 1, 5},
	"\xd7N12345678": {Scalar, 1, 9}, "\xd8N1234567812345678": {Scalar, 1, 17},
	"\xc7\x02Nhi": {Scalar, 2, 3}, "\xc8\x00\x02Nhi": {Scalar, 3, 3}, "\xc9\x00\x00\x00\x02Nhi": {Scalar, 5, 3},
	"\xa0": {Text, 1, 0}, "\xbf" + strings.Repeat("x", 31): {Text, 1, 31},
	"\xd9\x02hi": {Text, 2, 2}, "\xda\x00\x02hi": {Text, 3, 2}, "\xdb\x00\x00\x00\x02hi": {Text, 5, 2},
	"\xc4\x02hi": {Text, 2, 2}, "\xc5\x00\x02hi": {Text, 3, 2}, "\xc6\x00\x00\x00\x02hi": {Text, 5, 2},
	"\x90": {List, 1, 0}, "\x9f" + strings.Repeat("x", 15): {List, 1, 15},
	"\xdc\x00\x0212": {List, 3, 2}, "\xdd\x00\x00\x00\x0212": {List, 5, 2},
	"\x80": {Map, 1, 0}, "\x8f" + strings.Repeat("kv", 15): {Map, 1, 15},
	"\xde\x00\x01kv": {Map, 3, 1}, "\xdf\x00\x00\x00\x01kv": {Map, 5, 1},
}

func TestEveryFormatIsMeasured(t *testing.T) {
	for value, want := range formats {
		if got, err := ReadHead([]byte(value)); got != want || err != nil {
			t.Errorf("ReadHead(%q) = %v, %v; want %v", value, got, err, want)
		}
		if first, rest, err := Split([]byte(value + "next")); string(first) != value || string(rest) != "next" {
			t.Errorf("Split(%q + next) = %q, %q, %v", value, first, rest, err)
		}
		for n := range len(value) {
			if err := Check([]byte(value[:n])); !errors.Is(err, errShort) {
				t.Errorf("Check(%q) = %v", value[:n], err)
			}
		}
	}
}

func TestCheckRefuses(t *testing.T) {
	for value, want := range map[string]string{
		"\xc1":                 "0xc1",
		"\x91\xc1":             "0xc1",
		"\x01\x02":             "1 stray",
		"\xdb\xff\xff\xff\xff": "cut short",
		"\xdd\xff\xff\xff\xff": "cut short",
		"\xdf\xff\xff\xff\xff": "cut short",
		"\xc9\xff\xff\xff\xff": "cut short",
	} {
		if err := Check([]byte(value)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Check(%q) = %v; want %q", value, err, want)
		}
	}
}

func TestDepthLimit(t *testing.T) {
	for _, level := range []string{"\x91", "\x81k"} {
		deepest := strings.Repeat(level, MaxDepth) + "v"
		if err := Check([]byte(deepest)); err != nil {
			t.Errorf("%q at the limit: %v", level, err)
		}
		if _, err := Decode[note]([]byte(level + deepest)); !errors.Is(err, ErrDeep) {
			t.Errorf("%q past the limit: %v", level, err)
		}
	}
}

func TestAppendingToFirstSparesRest(t *testing.T) {
	first, rest, err := Split([]byte{1, 2})
	if grown := append(first, 9); err != nil || rest[0] != 2 {
		t.Errorf("after growing to %v, the rest is %v, %v", grown, rest, err)
	}
}

type note struct {
	Name  string
	Count int64
	Body  []byte
	Tags  []string
}

func TestDecodeSkipsNewFields(t *testing.T) {
	type newer struct {
		Extra map[string][]int
		Name  string
		Count int64
	}
	got, err := Decode[note](Encode(newer{map[string][]int{"a": {1}}, "n", math.MinInt64}))
	if want := (note{Name: "n", Count: math.MinInt64}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEncodeIsCompact(t *testing.T) {
	if got := Encode(int64(5)); string(got) != "\x05" {
		t.Errorf("got %q", got)
	}
}

func TestEncodePanicsOnAChannel(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	Encode(make(chan int))
}

// The library's own Skip is the reference for where a value ends.
func FuzzSplit(f *testing.F) {
	for value := range formats {
		f.Add([]byte("\x92" + value + value + "rest"))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		first, rest, err := Split(b)
		if err != nil {
			if Check(b) == nil {
				t.Fatalf("Check takes what Split refuses: %v", err)
			}
			return
		}
		r := bytes.NewReader(b)
		if err := msgpack.NewDecoder(r).Skip(); err != nil || r.Len() != len(rest) {
			t.Fatalf("Split leaves %d bytes; the library %d, %v", len(rest), r.Len(), err)
		}
		if err := Check(first); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(note{"n", -7, []byte{0xff}, []string{"a", ""}}))
	f.Add([]byte("\x81\xa4Tags\xdd\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, b []byte) {
		v, err := Decode[note](b)
		if err != nil {
			return
		}
		if again, err := Decode[note](Encode(v)); err != nil || !reflect.DeepEqual(again, v) {
			t.Fatalf("%#v came back as %#v, %v", v, again, err)
		}
	})
}
