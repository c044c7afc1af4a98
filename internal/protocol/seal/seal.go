// Package seal holds all of Saltgate's own use of cryptography outside TLS:
// ECDSA on P-256, HPKE (X25519, HKDF-SHA256, AES-256-GCM), HKDF and AES-GCM.
// Every use has a label, so that nothing made for one purpose serves another.
package seal

import (
	"bytes"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"log/slog"
)

// Label names one purpose.
type Label string

func (l Label) bytes() []byte { return []byte("saltgate v1 " + l + "\x00") }

// ErrForged means that a signature or a ciphertext did not verify.
var ErrForged = errors.New("forged or altered")

// PublicKey is a P-256 key as an uncompressed point.
type PublicKey []byte

// PublicKeyOf converts a certificate's key, and returns nil if it is not P-256.
func PublicKeyOf(key crypto.PublicKey) PublicKey {
	ec, ok := key.(*ecdsa.PublicKey)
	if !ok || ec.Curve != elliptic.P256() {
		return nil
	}
	point, _ := ec.Bytes()
	return point
}

// Equal reports whether k and other are one key. No key equals nothing.
func (k PublicKey) Equal(other PublicKey) bool { return len(k) > 0 && bytes.Equal(k, other) }

func digest(label Label, msg []byte) []byte {
	h := sha256.New()
	h.Write(label.bytes())
	h.Write(msg)
	return h.Sum(nil)
}

// Sign signs msg for one purpose.
func Sign(key crypto.Signer, label Label, msg []byte) ([]byte, error) {
	return key.Sign(rand.Reader, digest(label, msg), crypto.SHA256)
}

// Verify reverses Sign.
func (k PublicKey) Verify(label Label, msg, sig []byte) error {
	key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), k)
	if err != nil || !ecdsa.VerifyASN1(key, digest(label, msg), sig) {
		return ErrForged
	}
	return nil
}

// Secret is 32 bytes from which keys are derived.
type Secret [32]byte

// NewSecret returns a random secret.
func NewSecret() (s Secret) {
	rand.Read(s[:])
	return s
}

// SecretOf derives a secret from a private key, so that it needs no file of
// its own and changes with that key.
func SecretOf(key *ecdsa.PrivateKey, label Label) Secret {
	return Secret(must(key.Bytes())).Derive(label, nil)
}

// String keeps a secret out of logs.
func (Secret) String() string { return "(secret)" }

// LogValue does the same for logs in JSON.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// Derive returns the secret for one purpose and context.
func (s Secret) Derive(label Label, context []byte) Secret {
	return Secret(must(hkdf.Key(sha256.New, s[:], nil, string(append(label.bytes(), context...)), len(s))))
}

// Overhead is what Seal adds to a message.
const Overhead = 12 + 16

// Seal is Key.Seal, for a secret that is used once.
func (s Secret) Seal(label Label, plain []byte) []byte { return s.Key().Seal(label, plain) }

// Open reverses Seal.
func (s Secret) Open(label Label, sealed []byte) ([]byte, error) { return s.Key().Open(label, sealed) }

// Key is a Secret that has been set up for AES-GCM, which costs more than sealing a small message does.
type Key struct{ aead cipher.AEAD }

// Key returns s as one.
func (s Secret) Key() Key { return Key{must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(s[:]))))} }

// Seal encrypts plain, with a random nonce.
func (k Key) Seal(label Label, plain []byte) []byte {
	return k.aead.Seal(nil, nil, plain, label.bytes()) // the AEAD draws its own nonce
}

// SealInPlace is Seal that overwrites plain. It needs no more memory if plain has room for the Overhead.
func (k Key) SealInPlace(label Label, plain []byte) []byte {
	return k.aead.Seal(plain[:0], nil, plain, label.bytes())
}

// Open reverses Seal.
func (k Key) Open(label Label, sealed []byte) ([]byte, error) { return k.open(nil, label, sealed) }

// OpenInPlace is Open that overwrites sealed, also if it fails.
func (k Key) OpenInPlace(label Label, sealed []byte) ([]byte, error) {
	return k.open(sealed[:0], label, sealed)
}

func (k Key) open(into []byte, label Label, sealed []byte) ([]byte, error) {
	plain, err := k.aead.Open(into, nil, sealed, label.bytes())
	if err != nil {
		return nil, ErrForged
	}
	return plain, nil
}

// BoxKey is an X25519 public key, to which anybody can seal.
type BoxKey []byte

// Box is the private half of a BoxKey.
type Box struct{ key hpke.PrivateKey }

func kem() hpke.KEM { return hpke.DHKEM(ecdh.X25519()) }

// Box derives a key pair from s.
func (s Secret) Box() Box {
	seed := s.Derive("box", nil)
	return Box{must(kem().DeriveKeyPair(seed[:]))}
}

// Public returns the key to which others seal.
func (b Box) Public() BoxKey { return b.key.PublicKey().Bytes() }

// Share makes a new secret that only the holder of k's Box can recover, from
// enc. It is HPKE's secret export, as RFC 9458 uses it for replies.
func (k BoxKey) Share(label Label) (enc []byte, s Secret, err error) {
	key, err := kem().NewPublicKey(k)
	if err != nil {
		return nil, s, err
	}
	enc, sender, err := hpke.NewSender(key, hpke.HKDFSHA256(), hpke.AES256GCM(), label.bytes())
	if err != nil {
		return nil, s, err
	}
	return enc, Secret(must(sender.Export(string(label), len(s)))), nil
}

// Recover returns the secret that Share made.
func (b Box) Recover(label Label, enc []byte) (s Secret, err error) {
	recipient, err := hpke.NewRecipient(enc, b.key, hpke.HKDFSHA256(), hpke.AES256GCM(), label.bytes())
	if err != nil {
		return s, ErrForged
	}
	return Secret(must(recipient.Export(string(label), len(s)))), nil
}

// Seal encrypts plain to the holder of k's Box.
func (k BoxKey) Seal(label Label, plain []byte) ([]byte, error) {
	key, err := kem().NewPublicKey(k)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), label.bytes(), plain)
}

// Open reverses BoxKey.Seal.
func (b Box) Open(label Label, sealed []byte) ([]byte, error) {
	plain, err := hpke.Open(b.key, hpke.HKDFSHA256(), hpke.AES256GCM(), label.bytes(), sealed)
	if err != nil {
		return nil, ErrForged
	}
	return plain, nil
}

// must is for calls that fail only on a wrong size, and all sizes are constant.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
