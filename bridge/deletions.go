package bridge

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/caapi"
	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/statedir"
)

const (
	deletionsFile = "deletions.json"
	// salt-key deletes one key at a time. The CA must see them together, to tell
	// a mass deletion.
	deletionsQuiet = time.Second
)

type storedDeletions struct {
	statedir.Format
	Minions map[string]time.Time `json:"minions"`
}

func readDeletions(dir string) (map[string]time.Time, error) {
	stored, err := statedir.ReadJSON[storedDeletions](filepath.Join(dir, deletionsFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && stored.Minions == nil {
		return map[string]time.Time{}, nil
	}
	return stored.Minions, err
}

// keyDeleted takes in salt-key's event. A minion that connects directly can
// forge that, so it counts only if a file that the bridge filed, or is adopting, has gone.
func (b *bridge) keyDeleted(id string) {
	k := b.keys
	k.update(func() {
		if (k.filed[id] || k.onTrial[id]) && k.ownerOf(filepath.Join(b.master.Config().KeyDir, id)) == nobody {
			k.deleting[id] = time.Now()
			delete(k.filed, id)
			b.facts.forget(id) // salt-key has cleared the master's cache too
		}
	})
}

func (k *keyFiles) deletions() map[string]time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.deleting)
}

func (k *keyFiles) storeDeletions() error {
	return statedir.WriteJSON(filepath.Join(k.dir, deletionsFile), storedDeletions{statedir.Current, k.deletions()})
}

// reportDeletions asks the CA to suspend those whose keys salt-key removed.
func (b *bridge) reportDeletions(ctx context.Context) {
	k := b.keys
	backoff := retry.Backoff{Min: time.Second, Max: 15 * time.Second}
	for k.changed.Until(ctx, func() bool { return len(k.deletions()) > 0 }) == nil {
		for count := 0; count < len(k.deletions()); retry.Sleep(ctx, deletionsQuiet) {
			count = len(k.deletions())
			b.note("cannot store deleted keys", k.storeDeletions())
		}
		if b.health.changed.Until(ctx, b.health.rosterRead) != nil {
			return
		}
		err := b.suspend(ctx)
		b.note("deleted keys wait for the CA", errors.Join(err, k.storeDeletions()))
		if err == nil {
			backoff.Reset()
		} else if !backoff.Wait(ctx) {
			return
		}
	}
}

func (b *bridge) suspend(ctx context.Context) error {
	k, deleted := b.keys, b.keys.deletions()
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(deleted)), caapi.MaxSuspend) {
		// A host that was enrolled or restored since is not the one that was meant.
		meant := slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
			return b.roster.Member(b.minion(id)).Changed.After(deleted[id].Add(time.Minute))
		})
		outcome, err := caapi.Suspend.Call(ctx, b.Identity.Client(), caapi.SuspendRequest{IDs: meant})
		if err != nil && !errors.Is(err, caapi.ErrRefused) {
			return err
		}
		if outcome.Held != "" {
			err = fault.New("confirm it with `saltgate ca deletions --confirm "+outcome.Held+"`", "%d keys were deleted at once, so they are filed again", len(ids))
		}
		b.note("deletion not carried out", err)
		k.update(func() {
			for _, id := range ids {
				delete(k.deleting, id)
				k.missing[id] = time.Now() // by then the roster shows the outcome
			}
		})
	}
	return nil
}
