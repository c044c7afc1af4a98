package fileserver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	lookEvery        = 30 * time.Second
	lookEveryIfEmpty = 2 * time.Second
)

// Check holds back a master whose file server is still empty, as it would tell minions that their states do not
// exist. Its exported fields are set before Run.
type Check struct {
	Master Master
	Peers  *fleet.Peers
	Health *health.Monitor
	Tally  *tally.Tally

	hasFiles atomic.Bool

	// These are Run's own.
	looked   time.Time
	lookedIn context.Context // the master's time up in which that was
	sample   salt.Map        // names one of the master's files
	blamed   bool
}

// HasFiles reports whether the master listed a file at the last look.
func (c *Check) HasFiles() bool { return c.hasFiles.Load() }

// lacksFiles reports whether a peer's master has files, and this one had none at the last look.
func (c *Check) lacksFiles() bool {
	return c.sample == nil && slices.ContainsFunc(c.Peers.Live(), func(peer bus.BridgeAdvert) bool { return peer.Files && peer.Bridge.Up })
}

// Run keeps the check health.Files until ctx ends.
func (c *Check) Run(ctx context.Context) {
	retry.Every(ctx, 250*time.Millisecond, func() { c.judge(ctx) })
}

func (c *Check) judge(ctx context.Context) {
	if !c.Health.IsUp() {
		c.Health.Set(health.Files, health.ErrStarting)
		return
	}
	// The files may have come to this master too, so it is blamed only after a new look.
	wasLacking := c.lacksFiles()
	age := time.Since(c.looked)
	isDue := c.lookedIn != c.Health.WhileUp() || age > lookEvery || wasLacking && (!c.blamed || age > lookEveryIfEmpty)
	if isDue {
		err := c.look(ctx)
		if errors.Is(err, keydir.ErrNoMinion) { // there is no id to ask under, and nobody to mislead
			c.Health.Set(health.Files, nil)
			return
		}
		if err != nil {
			c.Tally.NoteError(ctx, "cannot list the master's files", err)
			return
		}
	}
	c.blamed = c.lacksFiles() && (wasLacking || time.Since(c.looked) < lookEveryIfEmpty)
	var problem error
	if c.blamed {
		problem = fault.New("give it the fleet's file_roots or gitfs_remotes", "the master lists no files, although its peers do")
	}
	c.Health.Set(health.Files, problem)
}

func (c *Check) look(ctx context.Context) error {
	up := c.Health.WhileUp()
	c.lookedIn = nil
	found, err := c.findFile(ctx)
	if err != nil {
		return err
	}
	if c.looked.IsZero() && found == nil {
		retry.Sleep(ctx, time.Second/2) // for the peers to answer the roll call
	}
	c.sample = found
	c.looked = time.Now()
	c.lookedIn = up
	c.hasFiles.Store(found != nil)
	return nil
}

// findFile returns the path and environment of any file of the master's, or nil. It lists none while the last one
// is still there.
func (c *Check) findFile(ctx context.Context) (salt.Map, error) {
	if c.sample != nil {
		found, err := c.Master.Own(ctx, "_file_find", c.sample...)
		if err != nil || found.Get("path").Text() != "" {
			return c.sample, err
		}
	}
	envs, err := c.Master.Own(ctx, "_file_envs")
	if err != nil {
		return nil, err
	}
	for env := range envs.Items() {
		files, err := listFiles(ctx, c.Master, env, c.Tally)
		if err != nil {
			return nil, err
		}
		for path := range files.Items() {
			return salt.Map{{Key: "saltenv", Value: env}, {Key: "path", Value: path}}, nil
		}
	}
	return nil, nil
}

// listFiles leaves no list in Salt's cache, as fileserver.clear_file_list_cache does. Salt keeps a list for 20 s after
// anybody has asked for it, and the bridge's own look must not hide a file that an operator adds meanwhile.
func listFiles(ctx context.Context, from Master, env salt.Value, problems *tally.Tally) (salt.Value, error) {
	files, err := from.Own(ctx, "_file_list", salt.Field{Key: "saltenv", Value: env}, salt.Field{Key: "prefix", Value: salt.Str("")})
	dir := filepath.Join(from.Config().CacheDir, "file_lists")
	lists, _ := fs.Glob(os.DirFS(dir), "*/*.p") // the pattern is sound
	for _, list := range lists {
		problems.NoteError(ctx, "cannot clear the master's list of files", masterfs.Remove(filepath.Join(dir, list)))
	}
	return files, err
}
