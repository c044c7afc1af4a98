package message

import (
	"bytes"
	"compress/flate"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func TestBodiesOfAnySizeArriveInPieces(t *testing.T) {
	key, noise := seal.NewSecret().Key(), make([]byte, 3*PieceSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	const added = 1 + seal.Overhead
	for _, size := range []int{0, 1, 512, 513, PieceSize - added, PieceSize - added + 1, len(noise)} {
		for _, plain := range [][]byte{noise[:size], make([]byte, size)} {
			sealed, err := SealBody(key, "a", plain)
			check(t, err)
			var joined []byte
			for i := range Pieces(len(sealed)) {
				joined = append(joined, Piece(sealed, i)...)
			}
			if got, err := OpenBody(key, "a", joined); err != nil || !bytes.Equal(got, plain) || len(sealed) > size+added {
				t.Errorf("%d bytes were sealed in %d and came as %d, %v", size, len(sealed), len(got), err)
			}
			if Piece(sealed, -1) != nil || Piece(sealed, Pieces(len(sealed))) != nil {
				t.Errorf("%d bytes have a piece outside them", len(sealed))
			}
		}
	}
	if sealed, err := SealBody(key, "a", make([]byte, 10*PieceSize)); err != nil || Pieces(len(sealed)) != 1 {
		t.Errorf("zeros were sealed in %d bytes, %v", len(sealed), err)
	}
}

func TestTooLargeABodyIsRefusedAtBothEnds(t *testing.T) {
	x, large := newExchange(ExchangeID{}, seal.NewSecret()), make([]byte, MaxSize+1)
	if _, err := SealBody(x.request, "a", large); !errors.Is(err, ErrTooLarge) {
		t.Errorf("sealing gave %v", err)
	}
	if reply, err := x.OpenReply(x.SealReply(Reply{Status: OK, Body: large}).Head); err != nil || reply.Status != Refused {
		t.Errorf("a reply became %+v, %v", reply, err)
	}

	var mebibyte bytes.Buffer
	w, err := flate.NewWriter(&mebibyte, flate.BestSpeed)
	check(t, err)
	_, err = w.Write(large[:1<<20])
	check(t, errors.Join(err, w.Flush()))
	bomb := append([]byte{deflated}, bytes.Repeat(mebibyte.Bytes(), 1024)...)
	if _, err := OpenBody(x.request, "a", x.request.Seal("a", bomb)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a gibibyte in %d bytes gave %v", len(bomb), err)
	}
}

func TestAnUnknownOrCutEncodingIsRefused(t *testing.T) {
	key := seal.NewSecret().Key()
	for _, packed := range [][]byte{nil, {2, 'a'}, {deflated}, {deflated, 1, 2, 0, 0xfd, 0xff, 'a'}} {
		if got, err := OpenBody(key, "a", key.Seal("a", packed)); err == nil {
			t.Errorf("%x opened to %q", packed, got)
		}
	}
}

func TestALargeBodyIsCompressedIfMuchOfItShrinks(t *testing.T) {
	const size = 1 << 20
	for name, text := range map[string][2]int{"start": {0, size / 4}, "middle": {size / 3, size / 2}, "end": {size * 3 / 4, size}} {
		plain := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(plain)
		clear(plain[text[0]:text[1]])
		if packed := Pack(plain); len(packed) > size*9/10 {
			t.Errorf("with zeros at its %s it takes %d bytes", name, len(packed))
		}
	}
}
