package seal_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

// damaged yields b with each byte changed, and b cut to each length.
func damaged(b []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for i := range b {
			changed := bytes.Clone(b)
			changed[i] ^= 1
			if !yield(changed) || !yield(b[:i]) {
				return
			}
		}
	}
}

func forged(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, seal.ErrForged) {
		t.Errorf("%s gave %v", what, err)
	}
}

func TestASignatureHoldsForOneKeyLabelAndMessage(t *testing.T) {
	key, msg := testca.Key(t), []byte("bc")
	public := seal.PublicKeyOf(&key.PublicKey)
	sig, err := seal.Sign(key, "a", msg)
	check(t, err)
	check(t, public.Verify("a", msg, sig))
	forged(t, "another label", public.Verify("b", msg, sig))
	forged(t, "a byte moved into the label", public.Verify("ab", msg[1:], sig))
	forged(t, "another message", public.Verify("a", []byte("bd"), sig))
	forged(t, "another key", seal.PublicKeyOf(&testca.Key(t).PublicKey).Verify("a", msg, sig))
	forged(t, "no key", seal.PublicKey(nil).Verify("a", msg, sig))
	for bad := range damaged(sig) {
		forged(t, "a damaged signature", public.Verify("a", msg, bad))
	}
}

func TestAKeyOfAnotherCurveEqualsNothing(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	check(t, err)
	if none := seal.PublicKeyOf(&key.PublicKey); none.Equal(none) || none.Equal(nil) {
		t.Errorf("%x equals something", none)
	}
}

func TestCiphertextOpensWithOneKeyAndLabel(t *testing.T) {
	plain := []byte("pillar data")
	secret, other := seal.NewSecret(), seal.NewSecret()
	boxed, err := secret.Box().Public().Seal("a", plain)
	check(t, err)
	for name, c := range map[string]struct {
		sealed      []byte
		open, wrong func(seal.Label, []byte) ([]byte, error)
	}{
		"secret": {secret.Seal("a", plain), secret.Open, other.Open},
		"box":    {boxed, secret.Box().Open, other.Box().Open},
	} {
		if got, err := c.open("a", c.sealed); err != nil || !bytes.Equal(got, plain) || bytes.Contains(c.sealed, plain) {
			t.Errorf("%s: %q opened to %q, %v", name, c.sealed, got, err)
		}
		_, err := c.open("b", c.sealed)
		forged(t, name+" with another label", err)
		_, err = c.wrong("a", c.sealed)
		forged(t, name+" with another key", err)
		for bad := range damaged(c.sealed) {
			_, err = c.open("a", bad)
			forged(t, name+" damaged", err)
		}
	}
	if a, b := secret.Seal("a", plain), secret.Seal("a", plain); bytes.Equal(a, b) || len(a) != len(plain)+seal.Overhead {
		t.Errorf("one message sealed to %x and %x", a, b)
	}
}

func TestOnlyTheBoxRecoversASharedSecret(t *testing.T) {
	box := seal.NewSecret().Box()
	enc, shared, err := box.Public().Share("a")
	check(t, err)
	recovers := func(b seal.Box, label seal.Label, enc []byte) bool {
		got, err := b.Recover(label, enc)
		return err == nil && got == shared
	}
	if !recovers(box, "a", enc) || recovers(box, "b", enc) || recovers(seal.NewSecret().Box(), "a", enc) {
		t.Error("the secret does not depend on just the box and the label")
	}
	for bad := range damaged(enc) {
		if recovers(box, "a", bad) {
			t.Errorf("%x recovered it", bad)
		}
	}
	for _, weak := range []seal.BoxKey{nil, make([]byte, 31), make([]byte, 32)} {
		if _, _, err := weak.Share("a"); err == nil {
			t.Errorf("a secret was shared with key %x", weak)
		}
		_, err = box.Recover("a", weak)
		forged(t, "a weak point", err)
	}
}

func TestDerivedSecretsAreStableAndApart(t *testing.T) {
	s, key := seal.NewSecret(), testca.Key(t)
	derive := func() []seal.Secret {
		return []seal.Secret{
			s, s.Derive("a", nil), s.Derive("b", nil), s.Derive("a", []byte("b")), s.Derive("ab", nil),
			seal.SecretOf(key, "a"), seal.SecretOf(key, "b"),
		}
	}
	seen, again := map[seal.Secret]bool{}, derive()
	for i, secret := range derive() {
		if seen[secret] || secret != again[i] {
			t.Errorf("secret %d repeats another, or changes", i)
		}
		seen[secret] = true
	}
}

func TestASecretStaysOutOfLogs(t *testing.T) {
	var out strings.Builder
	secret := seal.NewSecret()
	fmt.Fprintln(&out, secret)
	slog.New(slog.NewTextHandler(&out, nil)).Info("text", "key", secret)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("json", "key", secret)
	if strings.Count(out.String(), "(secret)") != 3 {
		t.Errorf("wrote %s", out.String())
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
