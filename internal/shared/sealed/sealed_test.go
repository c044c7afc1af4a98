package sealed

import (
	"context"
	"errors"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

type oneKey seal.Secret

func (k oneKey) Newest() (uint32, seal.Secret, error)            { return 1, seal.Secret(k), nil }
func (k oneKey) Of(context.Context, uint32) (seal.Secret, error) { return seal.Secret(k), nil }

func TestDataOpensOnlyWholeAndWhereItWasStored(t *testing.T) {
	store := Store{Keys: oneKey(seal.NewSecret())}
	whole, err := store.seal("here", []byte("a return"))
	if err != nil {
		t.Fatal(err)
	}
	piece := func(index int) part {
		pieces := [][]byte{whole.Sealed[:5], whole.Sealed[5:9], whole.Sealed[9:]}
		return part{Epoch: 1, ID: "id", Index: index, More: index < 2, Sealed: pieces[index]}
	}
	for _, c := range []struct {
		name, subject string
		parts         []part
		want          string
		err           error
	}{
		{"in one part", "here", []part{whole}, "a return", nil},
		{"with a part stored twice", "here", []part{piece(0), piece(1), piece(1), piece(2)}, "a return", nil},
		{"with its start dropped", "here", []part{piece(1), piece(2)}, "", nil},
		{"moved to another job", "there", []part{whole}, "", seal.ErrForged},
	} {
		opener := store.NewOpener()
		var got []byte
		for _, p := range c.parts {
			got, err = opener.Open(t.Context(), bus.Stored{Subject: c.subject, Data: bus.Encode(p)})
		}
		if string(got) != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %v", c.name, got, err)
		}
	}
}
