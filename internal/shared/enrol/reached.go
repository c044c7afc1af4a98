package enrol

import (
	"path/filepath"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// keptAddresses is how many of each kind are remembered.
const keptAddresses = 4

type storedAddresses struct {
	statedir.Format
	identity.Addresses
}

// Addresses returns those that came with the certificate, and after them those that have worked before. The CA may publish
// a wrong one, and no part could then be told the right one if it had given those up.
func (k *Keeper) Addresses() identity.Addresses {
	k.mu.Lock()
	defer k.mu.Unlock()
	told, reached := k.Current().Addresses, k.reachedLocked()
	return identity.Addresses{
		URLs: Unique(told.URLs, reached.URLs),
		CA:   Unique(told.CA, reached.CA),
		NATS: Unique(told.NATS, reached.NATS),
	}
}

func (k *Keeper) reachedLocked() *identity.Addresses {
	if k.reached == nil {
		k.reached = &identity.Addresses{}
		if k.Dir != "" {
			stored, _ := statedir.ReadJSON[storedAddresses](filepath.Join(k.Dir, identity.ReachedFile)) // there is none at first
			*k.reached = stored.Addresses
		}
	}
	return k.reached
}

// ReachedURL notes that a gateway has answered at url.
func (k *Keeper) ReachedURL(url string) {
	k.noteReached(url, func(all *identity.Addresses) *[]string { return &all.URLs })
}

// ReachedNATS notes that NATS has answered at url.
func (k *Keeper) ReachedNATS(url string) {
	k.noteReached(url, func(all *identity.Addresses) *[]string { return &all.NATS })
}

func (k *Keeper) reachedCA(address string) {
	k.noteReached(address, func(all *identity.Addresses) *[]string { return &all.CA })
}

func (k *Keeper) noteReached(address string, kind func(*identity.Addresses) *[]string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	list := kind(k.reachedLocked())
	if k.Dir == "" || address == "" || slices.Index(*list, address) == 0 {
		return
	}
	*list = Unique([]string{address}, *list)
	*list = (*list)[:min(len(*list), keptAddresses)]
	err := statedir.CheckOwner(k.Dir) // root must not leave a file that the part cannot read
	if err == nil {
		err = statedir.WriteJSON(filepath.Join(k.Dir, identity.ReachedFile), storedAddresses{statedir.Current, *k.reached})
	}
	if err != nil {
		k.Log.Debug("an address that works is not stored", fault.Attr(err))
	}
}

// Unique joins lists, and keeps the first of each repeat.
func Unique(lists ...[]string) (all []string) {
	for _, item := range slices.Concat(lists...) {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
