package instances

import (
	"math/rand/v2"
	"testing"

	"github.com/saltgate/saltgate/ca/internal/asg"
)

func TestNoticesInAnyOrderAndNumberAgree(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var i Instance
		var ended, warm bool
		for range 1 + random.IntN(12) {
			n := asg.Notice{Change: asg.Launched + asg.Change(random.IntN(3)), Group: "web", Warm: random.IntN(4) == 0}
			ended, warm = ended || n.Change == asg.Ended, warm || n.Warm
			if next := i; next.hear("q", n) == nil { // else nothing is stored
				i = next
			}
		}
		if i.Ended != ended || i.Warm != warm || i.Group != "web" {
			t.Fatalf("got %+v, want ended %t and warm %t", i, ended, warm)
		}
	}
}
