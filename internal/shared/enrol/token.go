package enrol

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"unicode"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const tokenPrefix = "sg1_"

// Token is what a new part is given. The CA keeps the rules of its use; the
// role, id and fleet here only let a mistake be named before anything is dialled.
type Token struct {
	Secret    []byte             `msgpack:"s"`
	Root      [sha256.Size]byte  `msgpack:"f"` // pins the CA before the secret is sent
	Realm     string             `msgpack:"m"`
	Role      identity.Role      `msgpack:"r"`
	ID        string             `msgpack:"i,omitempty"`
	Fleet     string             `msgpack:"l,omitempty"`
	Addresses identity.Addresses `msgpack:"a"`
	Made      int64              `msgpack:"t,omitempty"` // in Unix seconds, so that a host can join whatever its clock says
}

// Encode returns the token as one word, with a checksum against bad pasting.
func (t Token) Encode() string {
	b := pack.Encode(t)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
}

// ParseToken reads a token, also one that a mail program wrapped or quoted.
func ParseToken(text string) (Token, error) {
	const hint = "copy the whole output of `saltgate ca token`"
	unseen := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) } // such as a byte-order mark
	text, ok := strings.CutPrefix(strings.Trim(strings.Join(strings.FieldsFunc(text, unseen), ""), "\"'`“”‘’"), tokenPrefix)
	if !ok {
		return Token{}, fault.New(hint, "the token does not start with %s", tokenPrefix)
	}
	b, err := base64.RawURLEncoding.DecodeString(text)
	n := len(b) - crc32.Size
	if err != nil || n < 0 || crc32.ChecksumIEEE(b[:n]) != binary.BigEndian.Uint32(b[n:]) {
		return Token{}, fault.New(hint, "the token is cut short or mistyped")
	}
	t, err := pack.Decode[Token](b[:n])
	if err != nil {
		return Token{}, fault.New(hint, "the token is not readable")
	}
	return t, nil
}
