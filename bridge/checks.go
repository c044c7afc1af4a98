package bridge

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/salt"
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
	var looked time.Time
	var sample salt.Map // names one of the master's files
	var blamed bool
	var up context.Context
	retry.Every(ctx, 250*time.Millisecond, func() {
		if !b.health.state().up {
			b.health.set(checkFiles, errStarting)
			return
		}
		// The files may have come to this master too, so it is blamed only after a new look.
		lacking, since := sample == nil && b.health.peersHaveFiles(), time.Since(looked)
		if up != b.health.whileUp() || since > filesEvery || lacking && (!blamed || since > lackingEvery) {
			up = b.health.whileUp()
			found, err := b.findFile(ctx, sample)
			if errors.Is(err, keydir.ErrNoMinion) {
				b.health.set(checkFiles, nil)
			} else {
				b.note("cannot list the master's files", err)
			}
			if err != nil {
				up = nil
				return
			}
			if looked.IsZero() && found == nil {
				retry.Sleep(ctx, time.Second/2) // for the peers to answer the roll call
			}
			sample, looked = found, time.Now()
			b.health.update(func() { b.health.hasFiles = found != nil })
		}
		var err error
		blamed = sample == nil && b.health.peersHaveFiles() && (lacking || time.Since(looked) < lackingEvery)
		if blamed {
			err = fault.New("give it the fleet's file_roots or gitfs_remotes", "the master lists no files, although its peers do")
		}
		b.health.set(checkFiles, err)
	})
}

// findFile returns the path and environment of any file of the master's, or nil. It lists none while known is still there.
func (b *bridge) findFile(ctx context.Context, known salt.Map) (salt.Map, error) {
	if known != nil {
		found, err := b.master.Own(ctx, "_file_find", known...)
		if err != nil || found.Get("path").Text() != "" {
			return known, err
		}
	}
	defer b.dropFileLists()
	envs, err := b.master.Own(ctx, "_file_envs")
	for env := range envs.Items() {
		in := salt.Field{Key: "saltenv", Value: env}
		files, err := b.master.Own(ctx, "_file_list", in, salt.Field{Key: "prefix", Value: salt.Str("")})
		if err != nil {
			return nil, err
		}
		for path := range files.Items() {
			return salt.Map{in, {Key: "path", Value: path}}, nil
		}
	}
	return nil, err
}

// dropFileLists does what fileserver.clear_file_list_cache does. Salt keeps a list for 20 s after anybody has asked
// for it, and the bridge's own look must not hide a file that an operator adds meanwhile.
func (b *bridge) dropFileLists() {
	dir := filepath.Join(b.master.Config().CacheDir, "file_lists")
	lists, _ := fs.Glob(os.DirFS(dir), "*/*.p") // the pattern is sound
	for _, list := range lists {
		b.note("cannot clear the master's list of files", masterfs.Remove(filepath.Join(dir, list)))
	}
}

func (b *bridge) runReadyCommand(ctx context.Context) {
	if b.ReadyCommand == "" {
		b.health.set(checkCommand, nil)
		return
	}
	retry.Every(ctx, commandEvery, func() {
		ctx, cancel := context.WithTimeout(ctx, 2*commandEvery)
		defer cancel()
		b.health.set(checkCommand, runCommand(ctx, b.ReadyCommand))
	})
}

// runCommand leaves none of the command's children behind, and puts the end of its output in its error.
func runCommand(ctx context.Context, command string) error {
	var output tail
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, time.Second
	killGroup := inOwnGroup(cmd)
	err := cmd.Run()
	killGroup()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return fault.New("run it by hand to see why", "--ready-command failed: %w: %q", cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 200
	all := append(*t, p...) //nolint:gocritic // it is cut and stored on the next line
	*t = all[max(0, len(all)-kept):]
	return len(p), nil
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
