package uplink

import (
	"context"
	"fmt"

	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
)

func (u *Uplink) hello() wire.Hello {
	hello := u.Hello()
	hello.Version = wire.Version
	hello.Instance = u.instance
	if version := u.saltVersion.Load(); version != nil {
		hello.Salt = *version
	}
	return hello
}

// LearnSaltVersion tells the gateway of the version in the minion's grains, if that is news.
func (u *Uplink) LearnSaltVersion(grains salt.Value) {
	value := grains.Get("saltversion")
	if value == nil {
		return
	}
	version := fmt.Sprintf("%.64s", value.Text())
	old := u.saltVersion.Swap(&version)
	if l := u.View.Link(); l != nil && (old == nil || *old != version) {
		l.greetAgain()
	}
}

// Minion says whether the daemon runs.
type Minion interface {
	Present() bool
	Changed() <-chan struct{}
}

// Journal says whether the ledger has all verdicts.
type Journal interface {
	AllReported() bool
	Changed() <-chan struct{}
}

// ReportHost greets the gateway again when the daemon comes or goes, and once the ledger has all earlier verdicts.
func (u *Uplink) ReportHost(ctx context.Context, minion Minion, journal Journal) {
	for ctx.Err() == nil {
		relinked := u.View.Changed()
		minionChanged := minion.Changed()
		var journalChanged <-chan struct{}
		if l := u.View.Link(); l != nil {
			if !l.reported.Load() {
				journalChanged = journal.Changed()
			}
			down := !minion.Present()
			reported := l.reported.Load() || journal.AllReported()
			if down != l.minionDown || reported != l.reported.Load() {
				l.minionDown = down
				l.reported.Store(reported)
				l.greetAgain()
			}
		}
		select {
		case <-relinked:
		case <-minionChanged:
		case <-journalChanged:
		case <-ctx.Done():
		}
	}
}
