package bridge

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/statedir"
)

const (
	lackingEvery = 2 * time.Second
	filesEvery   = 30 * time.Second
	commandEvery = 5 * time.Second
	cordonFile   = "cordoned"
)

func (b *bridge) pingMaster(ctx context.Context) {
	b.master.Watch(ctx, func(err error) { b.health.set(checkPing, err) })
}

// checkFiles holds back a master whose file server is still empty, as it would
// tell minions that their states do not exist.
func (b *bridge) checkFiles(ctx context.Context) {
	var listed time.Time
	var has, blamed bool
	var up context.Context
	retry.Every(ctx, 250*time.Millisecond, func() {
		if !b.health.state().up {
			b.health.set(checkFiles, errStarting)
			return
		}
		// The files may have come to this master too, so it is blamed only after a new look.
		lacking := !has && b.health.peersHaveFiles()
		if since := time.Since(listed); up != b.health.whileUp() || since > filesEvery || lacking && (!blamed || since > lackingEvery) {
			up = b.health.whileUp()
			now, err := b.listsFiles(ctx)
			if err != nil {
				if up = nil; errors.Is(err, errNoMinion) {
					b.health.set(checkFiles, nil)
				} else {
					b.note("cannot list the master's files", err)
				}
				return
			}
			if listed.IsZero() && !now {
				retry.Sleep(ctx, time.Second/2) // for the peers to answer the roll call
			}
			has, listed, lacking = now, time.Now(), !now && b.health.peersHaveFiles()
			b.health.update(func() { b.health.hasFiles = has })
		}
		var err error
		if blamed = lacking; blamed {
			err = fault.New("give it the fleet's file_roots or gitfs_remotes", "the master lists no files, although its peers do")
		}
		b.health.set(checkFiles, err)
	})
}

func (b *bridge) listsFiles(ctx context.Context) (bool, error) {
	envs, err := b.master.Own(ctx, "_file_envs")
	for env := range envs.Items() {
		files, err := b.master.Own(ctx, "_file_list", salt.Field{Key: "saltenv", Value: env}, salt.Field{Key: "prefix", Value: salt.Str("")})
		if err != nil {
			return false, err
		}
		for range files.Items() {
			return true, nil
		}
	}
	return false, err
}

func (b *bridge) runReadyCommand(ctx context.Context) {
	if b.ReadyCommand == "" {
		b.health.set(checkCommand, nil)
		return
	}
	retry.Every(ctx, commandEvery, func() {
		ctx, cancel := context.WithTimeout(ctx, 2*commandEvery)
		defer cancel()
		err := exec.CommandContext(ctx, "/bin/sh", "-c", b.ReadyCommand).Run()
		if err != nil {
			err = fault.New("run it by hand to see why", "--ready-command failed: %w", err)
		}
		b.health.set(checkCommand, err)
	})
}

func cordoned(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, cordonFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fault.New("`saltgate uncordon` ends that", "it is cordoned")
}

// Cordon makes the bridge in dir take no new requests, or take them again. It
// lasts across restarts. The master's own jobs and their returns go on.
func Cordon(dir string, on bool) error {
	path := filepath.Join(dir, cordonFile)
	if on {
		return statedir.Write(path, nil, 0o600)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
