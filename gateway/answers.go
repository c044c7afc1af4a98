package gateway

import (
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// deafFor is how long a gateway hears no answer of a fleet that has misused them.
const deafFor = time.Minute

var errDeaf = fault.NoBridge.New("revoke the bridge that does this", "a bridge of the fleet has had NATS send the gateway what is no answer")

// answers is the subscription to one fleet's. A bridge can name such a subject as the reply of its own request, and so have NATS
// send the gateway a whole stream. The subscription ends at the first sign of that, as all fleets share the connection.
type answers struct {
	mu        sync.Mutex
	prefix    string // or "" while there is no subscription
	deafUntil time.Time
}

// answersOf returns the prefix of the reply subjects for f's calls.
func (g *gateway) answersOf(f *fleet) (string, error) {
	a := &f.answers
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.prefix != "" {
		return a.prefix, nil
	}
	if time.Now().Before(a.deafUntil) {
		return "", errDeaf
	}
	prefix := bus.Answers(f.name, rand.Text())
	_, err := g.conn.Subscribe(prefix+"*", func(m *nats.Msg) {
		if strings.HasPrefix(m.Subject, prefix) && len(m.Data) <= 2*wire.MaxFrame {
			g.takeAnswer(m)
		} else {
			g.stopHearing(f, m.Sub)
		}
	})
	if err != nil {
		return "", errCutOff
	}
	a.prefix = prefix
	return prefix, nil
}

func (g *gateway) stopHearing(f *fleet, subscription *nats.Subscription) {
	if err := subscription.Unsubscribe(); err != nil { // it has ended already
		return
	}
	g.tally.Note("a fleet's answers are not heard for a minute", errDeaf, "fleet", f.name)
	f.answers.mu.Lock()
	defer f.answers.mu.Unlock()
	f.answers.prefix, f.answers.deafUntil = "", time.Now().Add(deafFor)
}
