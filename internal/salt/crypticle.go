package salt

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
)

const (
	aesKeySize = 24
	keySize    = aesKeySize + sha256.Size
	picklePad  = "pickle::"
)

// ErrWrongKey means that a message was not made under this key. In Salt it is
// the signal to sign in again.
var ErrWrongKey = errors.New("message is not under this key")

// Key is a key of Salt's symmetric layer: AES-192-CBC, then HMAC-SHA256.
type Key struct{ raw [keySize]byte }

// NewKey returns a random key.
func NewKey() Key {
	var k Key
	rand.Read(k.raw[:])
	return k
}

// ParseKey reads a key in the form in which Salt sends it.
func ParseKey(text []byte) (Key, error) {
	raw, err := base64.StdEncoding.DecodeString(string(text))
	if err != nil || len(raw) != keySize {
		return Key{}, errors.New("not a Salt AES key")
	}
	return Key{[keySize]byte(raw)}, nil
}

// Text writes the key as ParseKey reads it.
func (k Key) Text() []byte { return base64.StdEncoding.AppendEncode(nil, k.raw[:]) }

func (k Key) block() cipher.Block {
	block, err := aes.NewCipher(k.raw[:aesKeySize])
	if err != nil {
		panic(err) // the size is constant
	}
	return block
}

func (k Key) mac(data []byte) []byte {
	h := hmac.New(sha256.New, k.raw[aesKeySize:])
	h.Write(data)
	return h.Sum(nil)
}

// Seal encrypts v. A reply repeats its request's nonce; anything else has none.
func (k Key) Seal(v Value, nonce string) []byte {
	size := len(picklePad) + len(nonce) + len(v)
	pad := aes.BlockSize - size%aes.BlockSize
	out := make([]byte, aes.BlockSize, aes.BlockSize+size+pad+sha256.Size)
	rand.Read(out)
	out = append(append(append(out, picklePad...), nonce...), v...)
	out = append(out, bytes.Repeat([]byte{byte(pad)}, pad)...)
	cipher.NewCBCEncrypter(k.block(), out[:aes.BlockSize]).CryptBlocks(out[aes.BlockSize:], out[aes.BlockSize:])
	return append(out, k.mac(out)...)
}

// Open reverses Seal. It leaves data untouched.
func (k Key) Open(data []byte, nonce string) (Value, error) {
	return k.openInPlace(bytes.Clone(data), nonce)
}

// openInPlace overwrites data, if that is under this key.
func (k Key) openInPlace(data []byte, nonce string) (Value, error) {
	n := len(data) - sha256.Size
	if n < 2*aes.BlockSize || n%aes.BlockSize != 0 || !hmac.Equal(k.mac(data[:n]), data[n:]) {
		return nil, ErrWrongKey
	}
	plain := data[aes.BlockSize:n]
	cipher.NewCBCDecrypter(k.block(), data[:aes.BlockSize]).CryptBlocks(plain, plain)
	pad := int(plain[len(plain)-1])
	if pad == 0 || pad > aes.BlockSize {
		return nil, errors.New("bad padding")
	}
	v, ok := bytes.CutPrefix(plain[:len(plain)-pad], []byte(picklePad+nonce))
	if !ok {
		return nil, errors.New("message does not answer this request")
	}
	return v, nil
}

func newNonce() string {
	var b [16]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}
