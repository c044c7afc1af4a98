package keydir

import (
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// showsPending lists a suspended minion as pending once its host has come again, as a stock master does with a deleted
// one, and tells the CA what becomes of that. It reports whether the key is in a list. The caller holds mu.
func (d *Dir) showsPending(conf *saltconf.Master, l lists, m record.Member) bool {
	shown, wasListed := d.record.Pending[l.id], d.listed[l.id]
	delete(d.listed, l.id)
	if m.State != record.Suspended || m.Suspension == record.Rejected {
		d.setShown(l.id, time.Time{})
		return false
	}
	if shown.After(m.Changed) && d.followPending(l) {
		return true
	}
	if wasListed { // salt-key has deleted it, and only the host's next try lists it again
		d.setShown(l.id, time.Now())
	}
	came := d.config.Roster.LastRefused(l.id)
	if !came.After(m.Changed) || !came.After(d.record.Pending[l.id]) || d.unfile(l) != nil {
		return false
	}
	if l.has(acceptedList) || l.has(pendingList) || l.has(rejectedList) { // another key has the name
		return false
	}
	list := pendingList
	if m.Suspension == record.Deleted && conf.Options.Bool("auto_accept", false) {
		list = acceptedList
	}
	if err := l.place(list, d.publicFile(), masterfs.Link); err != nil {
		d.config.Tally.Note("key file not kept", err)
		return false
	}
	d.setShown(l.id, came)
	d.listed[l.id] = true
	return true
}

// followPending reports whether a key that was listed is still in some list. It looks in the order in which a file moves.
func (d *Dir) followPending(l lists) bool {
	switch {
	case d.holderOf(l.path(pendingList)) == bridge:
	case d.holderOf(l.path(acceptedList)) == bridge:
		if !d.accepting[l.id] {
			d.accepting[l.id] = true
			d.changed.Fire()
		}
	case d.holderOf(l.path(rejectedList)) == bridge:
		d.markDeleted(l)
	default:
		return false
	}
	d.listed[l.id] = true
	return true
}

func (d *Dir) setShown(id string, at time.Time) {
	if d.record.Pending[id].Equal(at) {
		return
	}
	d.record.Pending[id], d.unsaved = at, true
	if at.IsZero() {
		delete(d.record.Pending, id)
	}
}
