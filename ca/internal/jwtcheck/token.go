// Package jwtcheck verifies identity tokens, whoever issues them.
package jwtcheck

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// ErrInvalid marks a token that is wrong, as against one that cannot be checked now.
var ErrInvalid = errors.New("the identity token is not valid")

var algorithms = []jose.SignatureAlgorithm{
	jose.RS256,
	jose.RS384,
	jose.RS512,
	jose.PS256,
	jose.PS384,
	jose.PS512,
	jose.ES256,
	jose.ES384,
	jose.ES512,
	jose.EdDSA,
}

// Token is a JWT. What it says means nothing until Verify has passed.
type Token struct {
	jwt.Claims
	signed *jwt.JSONWebToken
	all    map[string]json.RawMessage
}

// Parse reads a token. Its errors never quote it.
func Parse(text string) (*Token, error) {
	signed, err := jwt.ParseSigned(strings.TrimSpace(text), algorithms)
	t := &Token{signed: signed}
	if err != nil || signed.UnsafeClaimsWithoutVerification(&t.Claims, &t.all) != nil {
		return nil, fault.New("check --jwt-file", "%w: it is not a JWT with a public-key signature", ErrInvalid)
	}
	return t, nil
}

// Verify checks the signature against keys, and the times.
func (t *Token) Verify(ctx context.Context, keys *Keys) error {
	candidates, err := keys.find(ctx, t.signed.Headers[0].KeyID)
	if err != nil {
		return err
	}
	for _, key := range candidates {
		if t.signed.Claims(key.Public()) == nil {
			return t.checkTimes(time.Now())
		}
	}
	return fault.New("check the rule's `issuer` and `keys`", "%w: no key of its issuer signed it", ErrInvalid)
}

func (t *Token) checkTimes(now time.Time) error {
	if t.Expiry == nil || t.IssuedAt == nil {
		return fault.New("use a projected token, not that of a Secret", "%w: it lacks `iat` or `exp`", ErrInvalid)
	}
	if t.Validate(jwt.Expected{Time: now}) != nil {
		return fault.New(
			"get a new one, or set the clock that is wrong",
			"%w: it is expired or early: it is good from %s to %s, and the CA's clock says %s",
			ErrInvalid, fault.Time(t.IssuedAt.Time()), fault.Time(t.Expiry.Time()), fault.Time(now),
		)
	}
	return nil
}

// Values returns a claim as text: one for a scalar, and each item of a list.
func (t *Token) Values(path string) (values []string) {
	raw := lookUp(t.all, path)
	items := []json.RawMessage{raw}
	if len(raw) > 0 && raw[0] == '[' {
		if err := json.Unmarshal(raw, &items); err != nil {
			return nil
		}
	}
	for _, item := range items {
		if len(item) == 0 || strings.ContainsRune("[{n", rune(item[0])) {
			continue
		}
		text := string(item) // a number or a switch, as it is written
		_ = json.Unmarshal(item, &text)
		values = append(values, text)
	}
	return values
}

// Value returns a claim that has exactly one, or "".
func (t *Token) Value(path string) string {
	if values := t.Values(path); len(values) == 1 {
		return values[0]
	}
	return ""
}

// lookUp tries the longest name first, since a name may have slashes of its own.
func lookUp(claims map[string]json.RawMessage, path string) json.RawMessage {
	if raw, ok := claims[path]; ok {
		return raw
	}
	for end := strings.LastIndex(path, "/"); end > 0; end = strings.LastIndex(path[:end], "/") {
		var inner map[string]json.RawMessage
		if err := json.Unmarshal(claims[path[:end]], &inner); err == nil {
			return lookUp(inner, path[end+1:])
		}
	}
	return nil
}

// String names the token in a message, and gives nothing away.
func (t *Token) String() string { return fmt.Sprintf("%.200q of %.200q", t.Subject, t.Issuer) }
