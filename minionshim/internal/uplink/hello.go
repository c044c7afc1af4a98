package uplink

import (
	"context"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/clock"
)

func (u *Uplink) hello() wire.Hello {
	hello := u.Hello()
	hello.Version = wire.Version
	hello.Instance = *u.instance.Load()
	hello.Skew = u.View.Clock.Skew()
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

// Changing is a part of the host that a Hello says something of.
type Changing interface{ Changed() <-chan struct{} }

// ReportHost greets the gateway again when what it has said of the host no longer holds.
func (u *Uplink) ReportHost(ctx context.Context, minion, journal Changing) {
	for ctx.Err() == nil {
		relinked := u.View.Changed()
		minionChanged := minion.Changed()
		var journalChanged <-chan struct{}
		if l := u.View.Link(); l != nil {
			if !l.reported.Load() {
				journalChanged = journal.Changed()
			}
			l.greetIfChanged(u.hello())
		}
		select {
		case <-relinked:
		case <-minionChanged:
		case <-journalChanged:
		case <-time.After(retry.UntilBeat()):
		case <-ctx.Done():
		}
	}
}

func (l *Link) greetIfChanged(now wire.Hello) {
	hasReported := now.Reported && !l.reported.Load()
	hasDrifted := (now.Skew - l.told.Skew).Abs() > 2*clock.Tolerance
	if !hasReported && !hasDrifted && now.MinionDown == l.told.MinionDown && now.Notice == l.told.Notice {
		return
	}
	l.told = now
	if hasReported {
		l.reported.Store(true)
	}
	l.greetAgain()
}
