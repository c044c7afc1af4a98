package salt

import (
	"encoding/binary"
	"unicode/utf8"

	"github.com/saltgate/saltgate/internal/base/pack"
)

// signReturn adds what a master with require_minion_sign_messages wants: a
// signature of the load as Python packs it again, less what its channel took out.
func (m *Minion) signReturn(s *Session, load Map, algos Algos) Map {
	seen := load.Without("nonce")
	if s.version >= 3 {
		seen = seen.Without("tok")
	}
	sig, err := algos.sign(m.key, repack(seen.Pack()))
	if err != nil {
		return load // the master says what it lacks
	}
	return load.With("sig", Str(sig))
}

// repack changes only the heads of text, which Python then writes with str8, and
// as bin unless it is UTF-8. v must be well-formed.
func repack(v Value) (out []byte) {
	for len(v) > 0 {
		h, err := pack.ReadHead(v)
		if err != nil {
			break
		}
		size := h.Size
		if h.Kind == pack.Scalar || h.Kind == pack.Text {
			size += h.Len
		}
		if h.Kind == pack.Text {
			out = appendText(out, v[h.Size:size])
		} else {
			out = append(out, v[:size]...)
		}
		v = v[size:]
	}
	return out
}

func appendText(out, text []byte) []byte {
	code := byte(0xc4) // bin8, then 16 and 32
	if utf8.Valid(text) {
		code = 0xd9 // str8, likewise
	}
	switch n := len(text); {
	case code == 0xd9 && n < 32:
		out = append(out, 0xa0|byte(n))
	case n < 1<<8:
		out = append(out, code, byte(n))
	case n < 1<<16:
		out = binary.BigEndian.AppendUint16(append(out, code+1), uint16(n))
	default:
		out = binary.BigEndian.AppendUint32(append(out, code+2), uint32(n))
	}
	return append(out, text...)
}
