package minionshim

import (
	"context"
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

// listen opens the minion's ports, and wires them to the router.
func (s *shim) listen(ctx context.Context) error {
	key, err := masterKey(s.Dir, false)
	if err != nil {
		return err
	}
	s.local, err = local.Listen(ctx, local.Config{
		ID: s.name.ID, Mandate: s.identity.Current().Mandate(), Listen: s.settings.Listen, Key: key,
		Minion: s.loadMinion, NewHandler: s.newHandler, Tally: s.tally,
	})
	if err != nil {
		return err
	}
	s.router = route.New(route.Config{
		Masters:   s.view,
		Publisher: func(jid string) string { return s.journal.Find(jid).Bridge },
		Daemons:   s.local.Daemons,
		ProcDirs:  s.procDirs,
		Lineage:   procs.Lineage,
	})
	return nil
}

// loadMinion returns the minion's configuration, or the last that Salt could read.
func (s *shim) loadMinion(ctx context.Context) minionconf.Minion {
	before := s.home.Last()
	minion, err := s.home.Load(ctx)
	if err == nil && minion.Stamp != before.Stamp {
		err = saveMinion(s.Dir, minion)
	}
	s.note(ctx, "cannot take up the minion's configuration", err)
	return minion
}

// procDirs returns where Salt notes the running jobs. Each id of a deltaproxy has a cache of its own.
func (s *shim) procDirs() []string {
	cache := s.home.Last().CacheDir()
	if s.identity.Current().Mandate() != identity.Proxies {
		return []string{filepath.Join(cache, "proc")}
	}
	caches, _ := os.ReadDir(filepath.Dir(cache)) // there is none before the first start
	var dirs []string
	for _, entry := range caches {
		dirs = append(dirs, filepath.Join(filepath.Dir(cache), entry.Name(), "proc"))
	}
	return dirs
}
