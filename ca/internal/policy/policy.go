// Package policy holds the CA's admission file, and reads it again when it changes.
//
// A Watcher's Run is its one goroutine. Any other may ask it for the current rules.
package policy

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/ca/internal/jwtcheck"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/textfile"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// Policy is one reading of the admission file.
type Policy struct {
	*rules.File
	text []byte
	Keys []*jwtcheck.Keys // of each JWT rule
}

// Read returns a policy that admits nobody if path is "".
func Read(path string) (*Policy, error) {
	if path == "" {
		return &Policy{File: &rules.File{}}, nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fault.WithHint(err, "check --admission")
	}
	file, err := rules.Parse(path, text)
	if err != nil {
		return nil, err
	}
	p := &Policy{File: file, text: text}
	for _, rule := range file.JWT {
		p.Keys = append(p.Keys, jwtcheck.KeysOf(rule))
	}
	return p, nil
}

// Watcher keeps the current Policy.
type Watcher struct {
	path    string
	current atomic.Pointer[Policy]
}

// NewWatcher reads the file for the first time.
func NewWatcher(path string) (*Watcher, error) {
	first, err := Read(path)
	if err != nil {
		return nil, err
	}
	w := &Watcher{path: path}
	w.current.Store(first)
	return w, nil
}

// Current returns the last policy that was sound.
func (w *Watcher) Current() *Policy { return w.current.Load() }

// CheckPrefix refuses an id that the rules keep for another AWS account than this one, which may be "".
func (w *Watcher) CheckPrefix(name identity.Name, account string) error {
	if owner := w.Current().AWS.Owner(name); owner != "" && owner != account {
		return refusal.New("choose another id", "the id of %s starts with a prefix that belongs to an AWS account", name)
	}
	return nil
}

// Run follows the file until ctx ends. It calls apply with each policy, and a context that ends when that is replaced.
func (w *Watcher) Run(ctx context.Context, apply func(context.Context, *Policy), log *slog.Logger, problems *tally.Tally) {
	for w.path != "" && ctx.Err() == nil {
		current := w.Current()
		term := task.NewGroup(ctx)
		term.Go(func(ctx context.Context) { apply(ctx, current) })
		if next := w.awaitChange(ctx, current, problems); next != nil {
			w.current.Store(next)
			log.Info("admission rules read again", "aws", len(next.AWS.Rules), "jwt", len(next.JWT))
		}
		term.Stop()
	}
}

// awaitChange waits for the file to change and be sound, or returns nil.
func (w *Watcher) awaitChange(ctx context.Context, old *Policy, problems *tally.Tally) *Policy {
	var reported string
	last := old.text
	for range retry.Ticks(ctx, time.Second/2) {
		text, err := textfile.Read(w.path)
		isSteady := bytes.Equal(text, last) // or an editor may be half-way
		last = text
		if !isSteady || err == nil && bytes.Equal(text, old.text) {
			continue
		}
		next, err := Read(w.path)
		if err == nil {
			return next
		}
		if err.Error() != reported {
			reported = err.Error()
			problems.Note("admission rules kept as they were", err)
		}
	}
	return nil
}
