package keydir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt"
)

// The master's lists of keys, and the bridge's own directories beside them. Those lie with the master, so that a new
// bridge knows its key files from those of direct minions.
const (
	acceptedList = "minions"
	pendingList  = "minions_pre"
	rejectedList = "minions_rejected"
	deniedList   = "minions_denied"

	ownDir     = "saltgate"
	listedDir  = ownDir + "/listed"  // a copy of each request that the bridge has put in pendingList
	adoptedDir = ownDir + "/adopted" // the own key of each minion that had one, for when it leaves
)

// lists is one id's place in each of those.
type lists struct{ pki, id string }

func (l lists) path(list string) string { return filepath.Join(l.pki, list, l.id) }

func (l lists) has(list string) bool {
	_, err := os.Lstat(l.path(list))
	return err == nil
}

func (l lists) isOlder(list string, than time.Time) bool {
	info, err := os.Lstat(l.path(list))
	return err == nil && info.ModTime().Before(than)
}

// finger returns the fingerprint of the key in a list, however its file is laid out, or "".
func (l lists) finger(list string) string {
	text, _ := masterfs.ReadFile(l.path(list))
	key, err := salt.ParsePublicKey(text)
	if err != nil {
		return ""
	}
	return salt.Finger(salt.PublicPEM(key))
}

func (l lists) holds(list, finger string) bool { return finger != "" && l.finger(list) == finger }

func (l lists) drop(list, finger string) {
	if l.holds(list, finger) {
		_ = masterfs.Remove(l.path(list)) // or it stays in sight, and admits nobody
	}
}

// place gives a key its name only once it is whole. Salt 3008 would take a draft in a list for a key.
func (l lists) place(list string, key []byte, name func(from, to string) error) error {
	draft := filepath.Join(l.pki, ownDir, "next-"+list)
	_ = masterfs.Remove(draft)   // or CreateFile says why not
	defer masterfs.Remove(draft) //nolint:errcheck // the next call tries again
	if err := masterfs.CreateFile(draft, key, 0o644); err != nil {
		return fault.WithHint(err, userHint)
	}
	defer l.dropKeyCache()
	return fault.WithHint(name(draft, l.path(list)), userHint)
}

// dropKeyCache makes a master with key_cache read the directory. It would not target a new minion for up to a minute.
func (l lists) dropKeyCache() { _ = masterfs.Remove(filepath.Join(l.pki, acceptedList, ".key_cache")) }

// holder is whose key a file holds.
type holder int

const (
	nobody holder = iota
	bridge
	torn // a power cut left it empty
	otherKey
)

// The caller of all that follows holds mu.

func (d *Dir) holderOf(path string) holder {
	text, err := masterfs.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nobody
	case err == nil && len(text) == 0:
		return torn
	case err == nil && bytes.Equal(bytes.TrimSpace(text), d.key.public):
		return bridge
	}
	return otherKey
}

func (d *Dir) publicFile() []byte { return append(bytes.Clone(d.key.public), '\n') }

// file accepts the bridge's key for a minion that was admitted at that time.
func (d *Dir) file(l lists, admitted time.Time) error {
	now := d.holderOf(l.path(acceptedList))
	if now == otherKey {
		return errForeign(l.id)
	}
	d.clearOtherLists(l, admitted)
	if now == bridge {
		return fault.WithHint(masterfs.Own(l.path(acceptedList)), userHint) // an earlier release left it root's
	}
	if now == torn {
		_ = masterfs.Remove(l.path(acceptedList)) // or Link says why not
	}
	return l.place(acceptedList, d.publicFile(), masterfs.Link) // which never takes the name from another key
}

// clearOtherLists removes what would bar a sign-in. On Salt 3008 a host's old request hides its accepted key.
func (d *Dir) clearOtherLists(l lists, admitted time.Time) {
	d.purge(l)
	_ = masterfs.Remove(l.path(pendingList)) // or the sign-in says so
	if l.isOlder(rejectedList, admitted) {
		_ = masterfs.Remove(l.path(rejectedList))
	}
}

// purge removes the bridge's key from the lists of keys that are not accepted.
func (d *Dir) purge(l lists) {
	for _, list := range []string{pendingList, rejectedList, deniedList} {
		if d.holderOf(l.path(list)) == bridge {
			_ = masterfs.Remove(l.path(list)) // or the sign-in says so
		}
	}
}

// unfile removes the bridge's key as salt-key would, but without making the master change its job key.
func (d *Dir) unfile(l lists) error {
	d.purge(l)
	if d.holderOf(l.path(acceptedList)) != bridge {
		return nil
	}
	defer l.dropKeyCache()
	return masterfs.Remove(l.path(acceptedList))
}
