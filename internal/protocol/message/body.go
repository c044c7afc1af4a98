// Package message is what passes between a shim and a bridge: jobs, requests
// and replies, signed and sealed so that gateways and NATS carry them unread.
//
// Each is a small head, which fixes the size of the body, and a body that
// travels in numbered pieces.
package message

import (
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	// MaxSize bounds a message, before compression and after it.
	MaxSize = 128 << 20
	// PieceSize leaves room in a frame for a head.
	PieceSize = 60 << 10

	maxSealed = MaxSize + 1 + seal.Overhead

	stored   = 0
	deflated = 1
)

// ErrTooLarge marks a message above MaxSize.
var ErrTooLarge = fault.New("send it as a file, which Salt moves in parts", "the message is above the limit of %d MiB", MaxSize>>20)

var compressors = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed)
	return w
}}

// Packed is a body that is ready to be sealed, however often.
type Packed []byte

// Pack compresses plain on its own, so its size tells nothing of any other message.
func Pack(plain []byte) Packed { return bytes.Clone(packWithRoom(plain)) }

// packWithRoom leaves room for a seal.
func packWithRoom(plain []byte) []byte {
	const deflateOverhead = 1 << 10 // one part in so many, at worst
	room := make([]byte, 0, len(plain)+len(plain)/deflateOverhead+16+seal.Overhead)
	if len(plain) > 512 && mayShrink(plain) {
		packed := bytes.NewBuffer(append(room, deflated))
		if err := deflate(packed, plain); err == nil && packed.Len() <= len(plain) {
			return packed.Bytes()
		}
	}
	return append(append(room, stored), plain...)
}

func deflate(to io.Writer, plain []byte) error {
	w := compressors.Get().(*flate.Writer) //nolint:errcheck // the pool holds nothing else
	defer compressors.Put(w)
	defer w.Reset(nil)
	w.Reset(to)
	_, err := w.Write(plain)
	return errors.Join(err, w.Close())
}

// mayShrink tries samples from all over a large message. Most large files are archives, on which compression is wasted.
func mayShrink(plain []byte) bool {
	const samples, sampleSize = 32, 512
	if len(plain) < 8*samples*sampleSize {
		return true
	}
	sample := make([]byte, 0, samples*sampleSize)
	for i := range samples {
		at := (2*i + 1) * (len(plain) / samples / 2)
		sample = append(sample, plain[at:at+sampleSize]...)
	}
	var packed bytes.Buffer
	return deflate(&packed, sample) == nil && packed.Len() < len(sample)
}

// SealBody compresses and seals a message.
func SealBody(key seal.Key, label seal.Label, plain []byte) ([]byte, error) {
	if len(plain) > MaxSize {
		return nil, ErrTooLarge
	}
	return key.SealInPlace(label, packWithRoom(plain)), nil
}

// OpenBody reverses SealBody.
func OpenBody(key seal.Key, label seal.Label, sealed []byte) ([]byte, error) {
	return openWithin(key, label, sealed, MaxSize)
}

func openWithin(key seal.Key, label seal.Label, sealed []byte, limit int) ([]byte, error) {
	if len(sealed) > limit+1+seal.Overhead {
		return nil, ErrTooLarge
	}
	packed, err := key.Open(label, sealed)
	if err != nil {
		return nil, err
	}
	return unpack(packed, limit)
}

func unpack(packed []byte, limit int) ([]byte, error) {
	switch {
	case len(packed) > 0 && packed[0] == stored:
		return packed[1:], nil
	case len(packed) > 0 && packed[0] == deflated:
		return inflate(packed[1:], int64(limit))
	}
	return nil, errors.New("the body has an unknown encoding")
}

// inflate measures before it allocates, so a bomb costs no memory.
func inflate(packed []byte, limit int64) ([]byte, error) {
	r := flate.NewReader(bytes.NewReader(packed))
	size, err := io.Copy(io.Discard, io.LimitReader(r, limit+1))
	if err != nil {
		return nil, fmt.Errorf("decompress: %w", err)
	}
	if size > limit {
		return nil, ErrTooLarge
	}
	if err := r.(flate.Resetter).Reset(bytes.NewReader(packed), nil); err != nil { //nolint:errcheck // NewReader promises it
		return nil, err
	}
	plain := make([]byte, size)
	_, err = io.ReadFull(r, plain)
	return plain, err
}

// Extent ties a sealed body to the head that is signed for it.
type Extent struct {
	Size   int      `msgpack:"size"`
	Digest [32]byte `msgpack:"digest"`
}

func extentOf(sealed []byte) Extent { return Extent{len(sealed), sha256.Sum256(sealed)} }

func checkSize(size int) error {
	if size <= 0 || size > maxSealed {
		return ErrTooLarge
	}
	return nil
}

// Pieces is the number of pieces in a body of size bytes.
func Pieces(size int) int { return (size + PieceSize - 1) / PieceSize }

// Piece returns one piece of body, and nil if it has none with that index.
func Piece(body []byte, index int) []byte {
	if index < 0 || index >= Pieces(len(body)) {
		return nil
	}
	return body[index*PieceSize : min((index+1)*PieceSize, len(body))]
}
