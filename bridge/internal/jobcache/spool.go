package jobcache

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/link"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/history"
)

// spooled lists the requests that the module could not make, oldest first.
func (k *Keeper) spooled() []string {
	entries, _ := os.ReadDir(k.dir("spool")) // there is none until it is needed
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names
}

// HasSpool reports whether the fleet lacks some of this master's history.
func (k *Keeper) HasSpool() bool { return len(k.spooled()) > 0 }

// Run catches up until ctx ends. mayRun reports whether this bridge serves the master.
func (k *Keeper) Run(ctx context.Context, mayRun func() bool) {
	retry.Every(ctx, 500*time.Millisecond, func() {
		if !mayRun() || !k.History.Conn.IsConnected() {
			return
		}
		for _, name := range k.spooled() {
			if err := k.catchUp(ctx, k.dir("spool", name)); err != nil {
				k.Tally.NoteError(ctx, "history waits in the master's spool", err)
				retry.Sleep(ctx, restAfterFailure)
				return
			}
		}
	})
}

// catchUp removes a file that can never be stored, as the master's own cache has what it holds.
func (k *Keeper) catchUp(ctx context.Context, path string) error {
	r, err := readSpooled(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, link.ErrVersion) {
		return err
	}
	if err == nil {
		err = k.History.Add(ctx, r.KeepFor(), r.Records...)
		if err != nil && !errors.Is(err, message.ErrTooLarge) && !errors.Is(err, history.ErrMalformed) {
			return err
		}
	}
	k.Tally.NoteError(ctx, "history not shared", fault.WithHint(err, "look the job up on this master"), "file", path)
	return masterfs.Remove(path)
}

func readSpooled(path string) (link.Request, error) {
	content, err := masterfs.ReadFile(path)
	if err != nil {
		return link.Request{}, err
	}
	return link.ReadRequest(bytes.NewReader(content))
}
