// Package record is what the CA signs and others rely on: the roster's members
// and the fleets' manifests. Whoever stores or carries a record cannot change
// it, or move it under another key.
package record

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unique"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	format            = 1
	label  seal.Label = "record"
)

// Signer is the CA's intermediate.
type Signer struct {
	Cert *x509.Certificate
	Key  crypto.Signer // P-256, here or in a KMS
}

// Record is a value under a key. Of two with one key, the higher version holds.
type Record[T any] struct {
	Key     string `msgpack:"key"`
	Version uint64 `msgpack:"version"`
	Value   T      `msgpack:"value"`
	// Gone marks a key's last record, which tells its readers to forget it.
	Gone bool `msgpack:"gone,omitempty"`
}

type signed struct {
	Format int    `msgpack:"format"`
	Body   []byte `msgpack:"body"`
	Sig    []byte `msgpack:"sig"`
	Signer []byte `msgpack:"signer"`
}

// Sign returns the record as it is stored.
func (r Record[T]) Sign(by Signer) ([]byte, error) {
	body := pack.Encode(r)
	sig, err := seal.Sign(by.Key, label, body)
	if err != nil {
		return nil, err
	}
	return pack.Encode(signed{format, body, sig, by.Cert.Raw}), nil
}

// Open verifies that data is a record of this CA, made for key.
func Open[T any](trust *identity.Trust, key string, data []byte) (Record[T], error) {
	r, err := open[T](trust, data)
	if err == nil && r.Key != key {
		err = fmt.Errorf("it was made for %.400q", r.Key)
	}
	if err != nil {
		return Record[T]{}, fmt.Errorf("record %.400q: %w", key, err)
	}
	return r, nil
}

func open[T any](trust *identity.Trust, data []byte) (Record[T], error) {
	s, err := pack.Decode[signed](data)
	if err != nil {
		return Record[T]{}, err
	}
	if s.Format != format {
		return Record[T]{}, fmt.Errorf("format %d is unknown to this release", s.Format)
	}
	signer, err := trust.Signer(s.Signer)
	if err != nil {
		return Record[T]{}, err
	}
	if err := seal.PublicKeyOf(signer.PublicKey).Verify(label, s.Body, s.Sig); err != nil {
		return Record[T]{}, err
	}
	return pack.Decode[Record[T]](s.Body)
}

// Head is a record without its value.
type Head struct {
	Key     string `msgpack:"key"`
	Version uint64 `msgpack:"version"`
	Gone    bool   `msgpack:"gone"`
}

// Peek returns the head that data claims, unverified.
func Peek(data []byte) Head {
	s, _ := pack.Decode[signed](data)
	head, _ := pack.Decode[Head](s.Body)
	return head
}

// TimeOf returns about when a version was signed, as versions follow the CA's clock.
func TimeOf(version uint64) time.Time { return time.UnixMilli(int64(version)) }

// Reopen is Open for data that has been verified before.
func Reopen[T any](data []byte) (Record[T], error) {
	s, err := pack.Decode[signed](data)
	if err != nil {
		return Record[T]{}, err
	}
	return pack.Decode[Record[T]](s.Body)
}

// Unverified returns the value that data claims, or the zero T.
func Unverified[T any](data []byte) T {
	r, _ := Reopen[T](data)
	return r.Value
}

// Kept is a signed record for keeping in memory. It shares the signer's certificate, which is most of it, with all others.
type Kept struct {
	own    string
	signer unique.Handle[string]
}

// Keep copies data.
func Keep(data []byte) Kept {
	s, _ := pack.Decode[signed](data)
	own, _ := bytes.CutSuffix(data, s.Signer)
	return Kept{string(own), unique.Make(string(data[len(own):]))}
}

// Clone returns a copy in new memory.
func (k Kept) Clone() Kept { return Kept{strings.Clone(k.own), k.signer} }

// Bytes returns what was given to Keep, or nil for the zero Kept.
func (k Kept) Bytes() []byte {
	if k == (Kept{}) {
		return nil
	}
	return append([]byte(k.own), k.signer.Value()...)
}

// Token turns any id into one token of a key or a NATS subject.
func Token(id string) string { return base64.RawURLEncoding.EncodeToString([]byte(id)) }

// Untoken reverses Token, and returns "" for anything else.
func Untoken(token string) string {
	id, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || Token(string(id)) != token {
		return ""
	}
	return string(id)
}
