package uplink

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

func viewOf(minion string, bridges ...wire.Bridge) *View {
	v := NewView(&identity.Credential{Name: identity.NewName(identity.Minion, "", minion)})
	v.setLink(&Link{region: "home"}, nil)
	v.live = bridges
	return v
}

func TestWhichBridgeIsPicked(t *testing.T) {
	near := wire.Bridge{ID: "near", Region: "home", Ready: true}
	far := wire.Bridge{ID: "far", Region: "away", Ready: true}
	starting := wire.Bridge{ID: "starting", Region: "home", Up: true}
	synctest.Test(t, func(t *testing.T) {
		v := viewOf("web1", far, starting, near)
		picks := func(when, want string) {
			t.Helper()
			if got, _ := v.Pick(); got.ID != want {
				t.Errorf("%s it picks %q, want %q", when, got.ID, want)
			}
		}
		picks("at first", "near")
		v.avoid("near")
		picks("after a failure", "far")
		time.Sleep(avoidFor + time.Second)
		picks("later", "near")
		v.setLink(nil, nil)
		picks("with no link", "")
	})
}

func TestMinionsSpreadOverBridgesInAnyOrder(t *testing.T) {
	a, b := wire.Bridge{ID: "a", Ready: true}, wire.Bridge{ID: "b", Ready: true}
	counts := map[string]int{}
	for i := range 200 {
		one, _ := viewOf(strconv.Itoa(i), a, b).Pick()
		other, _ := viewOf(strconv.Itoa(i), b, a).Pick()
		if one != other {
			t.Fatalf("minion %d picks by the order of the list", i)
		}
		counts[one.ID]++
	}
	if counts["a"] < 70 || counts["b"] < 70 {
		t.Errorf("the bridges got %v", counts)
	}
}
