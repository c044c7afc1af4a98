package salt

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/pack"
)

func TestHeadsAreSalts(t *testing.T) {
	for size, head := range map[int]string{0: "\xa0", 31: "\xbf", 32: "\xda\x00\x20", 65535: "\xda\xff\xff", 65536: "\xdb\x00\x01\x00\x00"} {
		text := strings.Repeat("\xff", size)
		if v := Str(text); string(v) != head+text || v.Text() != text {
			t.Errorf("a text of %d bytes starts %.5q", size, v)
		}
	}
	for size, head := range map[int]string{0: "\x90", 15: "\x9f", 16: "\xdc\x00\x10", 65536: "\xdd\x00\x01\x00\x00"} {
		v := List(slices.Repeat([]Value{Nil()}, size)...)
		if string(v) != head+strings.Repeat("\xc0", size) || len(slices.Collect(v.Items())) != size {
			t.Errorf("a list of %d items starts %.5q", size, v)
		}
	}
}

func kindsOf(v Value) (kinds string) {
	_, isText := v.Bytes()
	_, isInt := v.Int()
	_, isBool := v.Bool()
	for kind, is := range map[string]bool{
		"nil": v.IsNil(), "list": v.IsList(), "map": v.IsMap(), "text": isText, "int": isInt, "bool": isBool,
	} {
		if is {
			kinds += kind
		}
	}
	return kinds
}

func TestEachValueHasOneKind(t *testing.T) {
	for v, want := range map[string]string{
		"": "nil", "\xc0": "nil", "\xc2": "bool", "\xc3": "bool", "\x00": "int", "\xd0\x80": "int",
		"\xa0": "text", "\xc4\x01a": "text", "\x90": "list", "\x80": "map",
		"\xa2a": "", "\xa1ab": "", "\xca\x00\x00\x00\x00": "", "\xd4Na": "",
		"\xcf\x80\x00\x00\x00\x00\x00\x00\x00": "", // too large for an int64
	} {
		if got := kindsOf(Value(v)); got != want {
			t.Errorf("%q is %q; want %q", v, got, want)
		}
	}
	for _, n := range []int64{math.MinInt64, -33, -1, 0, 128, math.MaxInt64} {
		if got, ok := Int(n).Int(); got != n || !ok {
			t.Errorf("%d came back as %d, %v", n, got, ok)
		}
	}
}

// awkward would not survive a Go map: it has an integer key, text that is not
// UTF-8, a datetime, and keys out of order.
const awkward = "\x83\xa1z\xa2\xff\xfe\x07\xd4Nx\xa1a\xc0"

func TestMapKeepsOrderAndBytes(t *testing.T) {
	packed := Value("\x82\xa1b" + awkward + "\xa1a\x01")
	m, err := ParseMap(packed)
	check(t, err)
	if got := m.With("b", Nil()).With("c", Int(2)).Without("a").Pack(); string(got) != "\x82\xa1b\xc0\xa1c\x02" {
		t.Errorf("edited: %q", got)
	}
	if !bytes.Equal(m.Pack(), packed) || string(m.Get("b")) != awkward || m.Get("c") != nil {
		t.Errorf("the original is now %q", m.Pack())
	}
}

func TestParseMapRefuses(t *testing.T) {
	var wide Map
	for i := range maxFields + 1 {
		wide = append(wide, Field{strconv.Itoa(i), Nil()})
	}
	for v, want := range map[string]string{
		"\x82\xa2id\x01\xa2id\x02":     "twice",
		"\x82\xa2id\x01\xc4\x02id\x02": "twice",
		awkward:                        "not text",
		"\x90":                         "not a map",
		"\x80\x00":                     "stray",
		"\x81\xa1a":                    "cut short",
		string(wide.Pack()):            "above the limit",
	} {
		_, err := ParseMap(Value(v))
		refused(t, err, want)
	}
	_, err := ParseMap(wide[1:].Pack())
	check(t, err)
}

func FuzzValue(f *testing.F) {
	for _, seed := range []string{awkward, "\x92\x01\xa1a", "\x82\xa1a\x90\xc4\x01b\xc3", "\xcf\x7f1234567"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		v := Value(b)
		if kinds := kindsOf(v); len(kinds) > len("text") {
			t.Fatalf("%q is all of %s", v, kinds)
		}
		for item := range v.Items() {
			check(t, pack.Check(item))
		}
		for key, value := range v.Pairs() {
			check(t, pack.Check(List(key, value)))
		}
		m, err := ParseMap(v)
		if err != nil {
			return
		}
		again, err := ParseMap(m.Pack())
		check(t, err)
		for i, f := range m {
			if again[i].Key != f.Key || !bytes.Equal(again.Get(f.Key), f.Value) {
				t.Fatalf("%q came back as %q", m, again)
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

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v; want an error with %q", err, want)
	}
}
