package minionshim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/redirect"
	"github.com/saltgate/saltgate/minionshim/internal/route"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

const (
	// lostAfter is how long a minion may stay away before it counts as having read the wrong files.
	lostAfter = 20 * time.Second
	// noticeLasts is how long the centre shows that the file was put back.
	noticeLasts = 24 * time.Hour
)

// mender keeps the minion's files pointing at the shim, and restarts a minion that has lost its way.
type mender struct {
	*host
	minion *local.Server

	restored atomic.Pointer[time.Time] // when the drop-in was last put back

	// These are Run's own.
	mayBeLost   bool
	text        []byte // of the drop-in, as last seen
	triedZeroMQ bool
	lastSeen    time.Time
}

// Run looks at each beat, and whenever the daemon comes or goes, until ctx ends.
func (m *mender) Run(ctx context.Context) {
	m.lastSeen, m.mayBeLost = time.Now(), m.settings.MayBeLost
	for ctx.Err() == nil {
		changed := m.minion.Changed()
		m.tally.NoteError(ctx, "cannot mend the minion's configuration", m.mendFiles(ctx))
		m.restartIfLost(ctx)
		wake.Within(ctx, changed, retry.UntilBeat())
	}
}

func (m *mender) mendFiles(ctx context.Context) error {
	text, isThere := m.home.ReadDropIn()
	if isThere {
		return errors.Join(m.migrate(text), m.moveToZeroMQ(ctx))
	}
	if stored, err := state.Read(m.Dir); err != nil || stored.Leaving || stored.Left || stored.Adoption.OnTrial() {
		return nil //nolint:nilerr // it is meant to be missing
	}
	var err error
	if m.text != nil { // at once, as the state that removed it may be about to restart the minion
		err = m.home.RestoreDropIn(m.text)
	} else {
		err = m.rewrite(ctx)
	}
	if err != nil {
		return err
	}
	now := time.Now()
	m.restored.Store(&now)
	m.tally.Note("the minion's drop-in was put back", fault.New("exclude it from the state that cleans that directory", "%s", m.notice()))
	return m.setMayBeLost(ctx, true)
}

// migrate restarts nothing. The minion reads the file at its next start.
func (m *mender) migrate(text []byte) error {
	m.text = minionconf.Migrated(text)
	if bytes.Equal(m.text, text) {
		return nil
	}
	return m.home.RestoreDropIn(m.text)
}

// moveToZeroMQ is for a host that joined on tcp or ws. Its daemon is served as it is until it next starts.
func (m *mender) moveToZeroMQ(ctx context.Context) error {
	transport := m.home.Last().Settings["transport"].Text
	if m.triedZeroMQ || transport != "tcp" && transport != "ws" || m.settings.Adoption.OnTrial() {
		return nil
	}
	m.triedZeroMQ = true
	m.Log.Info("the minion uses zeromq from its next start, which finds a shim that has restarted", "was", transport)
	return errors.Join(m.setMayBeLost(ctx, true), m.rewrite(ctx))
}

func (m *mender) setMayBeLost(ctx context.Context, may bool) error {
	m.mayBeLost = may
	return state.Change(ctx, m.Dir, func(s *state.Settings) { s.MayBeLost = may })
}

func (m *mender) rewrite(ctx context.Context) error {
	return redirect.Apply(ctx, m.Dir, m.settings, m.home, m.name.ID, nil, m.Log)
}

func (m *mender) restartIfLost(ctx context.Context) {
	if m.minion.Present() || !m.view.HasReadyMaster() { // with no master, a minion does not finish starting
		m.lastSeen = time.Now()
	}
	if !m.mayBeLost || time.Since(m.lastSeen) < lostAfter || m.RestartMinion == "" || route.Running(m.procDirs()...) {
		return
	}
	m.Log.Warn("restarting the minion, which has not come back to the shim")
	err := RestartMinion(ctx, m.RestartMinion)
	m.lastSeen = time.Now()
	if err == nil {
		err = m.setMayBeLost(ctx, false)
	}
	m.tally.NoteError(ctx, "cannot restart the minion", err)
}

// notice is what the operator should know of the host, or "".
func (m *mender) notice() string {
	restored := m.restored.Load()
	switch {
	case state.IsFull(m.Dir):
		return wire.NoticeDiskFull
	case restored != nil && time.Since(*restored) < noticeLasts:
		return fmt.Sprintf("something removed %s, and the shim put it back", m.home.DropInPath())
	}
	return ""
}
