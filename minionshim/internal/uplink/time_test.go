package uplink

import (
	"testing"
	"time"

	"github.com/saltgate/saltgate/minionshim/internal/clock"
)

func TestARevokedBridgeCannotHoldTheClockBack(t *testing.T) {
	const day = 24 * time.Hour
	host := time.Now()
	for name, c := range map[string]struct {
		signed, byCA, said time.Duration // from the host's time
		want               bool
	}{
		"near the host's clock":               {signed: -day, said: -4 * time.Minute, want: true},
		"when an old manifest was fresh":      {signed: -30 * day, said: -29 * day},
		"the time of a host that is far back": {signed: 300 * day},
		"near what the CA has said":           {signed: 300 * day, byCA: 301 * day, said: 301 * day, want: true},
		"after the CA's clock was put right":  {signed: 300 * day, byCA: time.Second, want: true},
		"the host's, against the CA's":        {signed: -day, byCA: 20 * day},
	} {
		view := &View{}
		view.manifest.Version = uint64(host.Add(c.signed).UnixMilli())
		k := Timekeeper{Client: NewClient(New(Config{View: view}))}
		if c.byCA != 0 {
			k.fromCA = clock.Reading{Said: host.Add(c.byCA), Asked: host}
		}
		if got := k.isPlausible(host.Add(c.said)); got != c.want {
			t.Errorf("%s: it is taken: %t", name, got)
		}
	}
}
