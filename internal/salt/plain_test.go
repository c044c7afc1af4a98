package salt

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/pack"
)

func TestPlainValuesAndTheirJSON(t *testing.T) {
	deep := Value(strings.Repeat("\x91", 100) + "\x01")
	for _, c := range []struct {
		value   Value
		isPlain bool
		json    string
	}{
		{Map{{"b", List(Int(-1), Nil(), Bool(true))}, {"a", Str("é\n")}}.Pack(), true, `{"b":[-1,null,true],"a":"é\n"}`},
		{pack.Encode(uint64(math.MaxUint64)), true, "18446744073709551615"},
		{pack.Encode(1.5), true, "1.5"},
		{pack.Encode(math.NaN()), true, `"NaN"`},
		{List(Str("\xff")), false, `["\ufffd"]`},
		{pack.Encode([]byte("bin")), false, `"bin"`},
		{Value("\x81\x07\x01"), false, `{"7":1}`},
		{Value("\x81\x90\x01"), false, `{"[]":1}`},
		{Value("\xc7\x03\x4enow"), false, `"now"`},
		{deep, false, strings.Repeat("[", 100) + "1" + strings.Repeat("]", 100)},
	} {
		if got := string(c.value.JSON()); c.value.IsPlain() != c.isPlain || got != c.json {
			t.Errorf("%.40x is plain: %v, and as JSON %.80s", []byte(c.value), c.value.IsPlain(), got)
		}
	}
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte("\x82\xa1a\x92\xca\x7f\xc0\x00\x00\xd4\x01\x02\xc0\xc4\x01\xff"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if pack.Check(packed) != nil {
			return
		}
		Value(packed).IsPlain()
		if text := Value(packed).JSON(); !json.Valid(text) {
			t.Errorf("%x gives %s", packed, text)
		}
	})
}

func TestKeysInsideKeysDoNotBlowJSONUp(t *testing.T) {
	v := Str(`"`)
	for range 20 {
		v = slices.Concat(Value{0x81}, v, Nil()) // a map with v as its one key
	}
	if got := v.JSON(); len(got) > 100 {
		t.Errorf("%d bytes have become %d", len(v), len(got))
	}
}
