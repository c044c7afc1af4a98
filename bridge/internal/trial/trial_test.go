package trial

import (
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestOnlyTheCAStartsAJobAndOnlyOnce(t *testing.T) {
	ca := testca.New(t)
	r := NewRunner(Config{Self: testca.Source(ca.Issue(t, identity.NewName(identity.Bridge, "shop", "a")))})
	sign := func(by *testca.CA, fleet, nonce string, age time.Duration) []byte {
		data, err := bus.Trial{Nonce: nonce, Made: time.Now().Add(-age)}.Sign(fleet, by.Signer)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	good := sign(ca, "shop", "1", 0)
	if _, err := r.admit(good); err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{
		"a replay":        good,
		"an old one":      sign(ca, "shop", "2", time.Hour),
		"another fleet's": sign(ca, "bank", "3", 0),
		"another CA's":    sign(testca.New(t), "shop", "4", 0),
		"an unsigned one": bus.Encode(bus.Trial{Nonce: "5", Made: time.Now()}),
	} {
		if _, err := r.admit(data); err == nil {
			t.Errorf("%s was taken", name)
		}
	}
}
