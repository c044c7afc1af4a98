package keydir

import (
	"path/filepath"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// HasAccepted reports whether the master has accepted a minion's own key.
func HasAccepted(conf *saltconf.Master, id, finger string) bool {
	l := lists{conf.PKIDir, id}
	return l.holds(acceptedList, finger) && !l.has(rejectedList)
}

// takeOver puts the bridge's key in the place of the minion's own, which m has proved to hold. The caller holds mu.
func (d *Dir) takeOver(l lists, m record.Member) error {
	if m.Origin.By != record.Accepted { // then the bridge has listed that key itself, and it never connected directly
		if err := saveOwnKey(l); err != nil {
			return fault.WithHint(err, userHint)
		}
	}
	d.clearOtherLists(l, m.Changed)
	return l.place(acceptedList, d.publicFile(), masterfs.Rename)
}

func saveOwnKey(l lists) error {
	own, err := masterfs.ReadFile(l.path(acceptedList))
	if err != nil {
		return err
	}
	if err := masterfs.MkdirAll(filepath.Join(l.pki, adoptedDir), 0o700); err != nil {
		return err
	}
	return masterfs.WriteFile(l.path(adoptedDir), own, 0o644)
}

// handBack puts the saved key back if the minion has left, and destroys it if the minion was cut off for good.
// The caller holds mu.
func (d *Dir) handBack(l lists, m record.Member) (err error) {
	own := m.Origin.Finger
	left := m.Exit == record.Left || m.State == record.Active && m.Lapsed()
	switch {
	case own == "" || m.Origin.By == record.Accepted:
	case left && d.holderOf(l.path(acceptedList)) != otherKey:
		l.drop(deniedList, own)
		if l.holds(adoptedDir, own) {
			err = masterfs.Rename(l.path(adoptedDir), l.path(acceptedList))
		}
	case m.State == record.Revoked:
		err = masterfs.Remove(l.path(adoptedDir))
		// It was cut off before its key was replaced. A later file is an operator's word.
		if !left && l.isOlder(acceptedList, m.Changed) {
			l.drop(acceptedList, own)
		}
	}
	return fault.WithHint(err, userHint)
}
