package jwtcheck

import (
	"encoding/base64"
	"errors"
	"slices"
	"testing"
)

func unsigned(algorithm, claims string) string {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	return encode(`{"alg":"`+algorithm+`"}`) + "." + encode(claims) + "." + encode("x")
}

func TestOnlyPublicKeySignaturesParse(t *testing.T) {
	for _, text := range []string{"", "a.b.c", unsigned("none", "{}"), unsigned("HS256", "{}"), unsigned("RS256", "[]")} {
		if _, err := Parse(text); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestClaimsAsText(t *testing.T) {
	token, err := Parse(
		unsigned("RS256", `{"k.io":{"pod":{"name":"p"}},"https://x/y":{"z":true},"n":1234567890123456789,"l":["a",2,{}],"no":null}`),
	)
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string][]string{
		"k.io/pod/name": {"p"}, "https://x/y/z": {"true"}, "n": {"1234567890123456789"}, "l": {"a", "2"},
		"no": nil, "k.io/pod": nil, "n/x": nil, "": nil,
	} {
		if got := token.Values(path); !slices.Equal(got, want) {
			t.Errorf("%q is %q, want %q", path, got, want)
		}
	}
}

func FuzzClaims(f *testing.F) {
	f.Add(`{"a":{"b":[1,"x"]}}`, "a/b")
	f.Fuzz(func(t *testing.T, claims, path string) {
		if token, err := Parse(unsigned("ES256", claims)); err == nil && token.Value(path) != "" && len(token.Values(path)) != 1 {
			t.Errorf("%q of %s has one value and %d", path, claims, len(token.Values(path)))
		}
	})
}
