package miniondata

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// clearsDir, in cachedir, is where the cache runner leaves a file for each clear, also while no bridge runs.
const clearsDir = "saltgate/clears"

// clearRequest is what an operator has cleared on this master.
type clearRequest struct {
	statedir.Format
	IDs      []string `json:"ids"`
	Banks    []Bank   `json:"banks"`
	Function string   `json:"function"` // of the mine
}

// pendingClears returns the files of the clears that the other masters have yet to learn of.
func (s *Seeder) pendingClears() (paths []string) {
	dir := filepath.Join(s.master.Config().CacheDir, clearsDir)
	files, _ := os.ReadDir(dir) // there is none before the first
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".json" {
			paths = append(paths, filepath.Join(dir, file.Name()))
		}
	}
	return paths
}

// shareClears makes each of the master's clears a change of the fleet's copy. The runner waits until its file is gone.
func (s *Seeder) shareClears(ctx context.Context) error {
	if !s.copy.isLive() {
		return nil
	}
	for _, path := range s.pendingClears() {
		request, err := masterfs.ReadJSON[clearRequest](path)
		if err != nil {
			return errors.Join(err, masterfs.Rename(path, path+".unreadable"))
		}
		writes, ctx := errgroup.WithContext(ctx)
		writes.SetLimit(32)
		for _, id := range request.IDs {
			writes.Go(func() error { return s.shareClear(ctx, id, request) })
		}
		if err := writes.Wait(); err != nil {
			return err
		}
		if err := masterfs.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// shareClear clears the versions that this master had. What the minion has said since was not there to be cleared.
func (s *Seeder) shareClear(ctx context.Context, id string, request clearRequest) error {
	grains, mine := s.seedOf(task{id, message.Grains}), s.seedOf(task{id, message.Mine})
	if grains.Version == 0 && mine.Version == 0 { // as for one that connects directly
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, bus.Patience)
	defer cancel()
	return s.copy.mark(ctx, id, func(m *marks) {
		for _, bank := range request.Banks {
			if bank == Mine {
				m.Cleared[bank] = max(m.Cleared[bank], mine.Version)
				clear(m.ClearedFunctions)
			} else {
				m.Cleared[bank] = max(m.Cleared[bank], grains.Version)
			}
		}
		if request.Function != "" {
			m.ClearedFunctions[request.Function] = mine.Version
		}
		s.update(func() { // the runner has flushed this master's
			s.cache.change(id, message.Grains, func(now *seed) { now.Cleared = m.clearedOf(grains.Version) })
		})
	})
}
