package bridge

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/bus"
	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/identity"
	"github.com/saltgate/saltgate/internal/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/saltconf"
	"github.com/saltgate/saltgate/internal/statedir"
)

// adoptedDir holds the own key of each adopted minion, for when it leaves.
const adoptedDir = ownDir + "/adopted"

// fingerOf returns the fingerprint of the key in a file however that is laid out, or "".
func fingerOf(path string) string {
	text, _ := os.ReadFile(path)
	key, err := salt.ParsePublicKey(text)
	if err != nil {
		return ""
	}
	return saltconf.Finger(salt.PublicPEM(key))
}

// takeQuestion tells the CA whether the master has accepted a minion's own key.
func (b *bridge) takeQuestion(m *nats.Msg) {
	q, err := bus.Decode[bus.Question](m.Data)
	if err != nil || len(q.Nonce) > 64 || identity.CheckID(q.Minion) != nil {
		return
	}
	l := lists{b.master.Config().PKIDir, q.Minion}
	v := bus.Vouch{Question: q, Bridge: b.name.ID, Accepted: b.Adopt && l.holds(acceptedList, q.Finger) && !l.has(rejectedList)}
	if data, err := v.Sign(b.Identity.Current().Key); err == nil {
		_ = b.conn.Publish(bus.Vouches(b.name.Fleet, q.Nonce), data) // or the minion asks again
	}
}

// takeOver puts the bridge's key in the place of the minion's own, which m has
// proved to hold. The caller holds mu.
func (k *keyFiles) takeOver(l lists, m record.Member) error {
	if m.Origin.By == record.Adopted {
		own, err := os.ReadFile(l.path(acceptedList))
		if err = errors.Join(err, os.MkdirAll(filepath.Join(l.pki, adoptedDir), 0o700)); err == nil {
			err = statedir.Write(l.path(adoptedDir), own, 0o644)
		}
		if err != nil {
			return fault.WithHint(err, userHint)
		}
	}
	return k.place(l, os.Rename)
}

// handBack ends an adoption: it puts the saved key back if the minion has left, and
// destroys it if the minion was cut off for good. The caller holds mu.
func (k *keyFiles) handBack(l lists, m record.Member) (err error) {
	left := m.Exit == record.Left || m.State == record.Active && m.Lapsed()
	switch now := k.ownerOf(l.path(acceptedList)); {
	case left && now != foreign:
		l.drop(deniedList, m.Origin.Finger)
		if l.holds(adoptedDir, m.Origin.Finger) {
			err = os.Rename(l.path(adoptedDir), l.path(acceptedList))
		}
	case m.State == record.Revoked:
		if err = os.Remove(l.path(adoptedDir)); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		// It was cut off before its key was replaced. A later file is an operator's word.
		if info, _ := os.Stat(l.path(acceptedList)); !left && info != nil && info.ModTime().Before(m.Changed) {
			l.drop(acceptedList, m.Origin.Finger)
		}
	}
	return fault.WithHint(err, userHint)
}
