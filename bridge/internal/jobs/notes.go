package jobs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// publishLag is how long the master may take from its note of a job to publishing it.
	publishLag = 3 * time.Second
	// lateFor is how long a job that was taken from its note may still come from the master.
	lateFor = 10 * time.Minute
)

// Notes is the files in which the master's job cache notes each job that it accepts. A note stays until the job is in
// the ledger. So a job that the bridge has not heard, or that it held when it ended, is queued later or reported.
//
// Its exported fields are set before Run.
type Notes struct {
	CacheDir func() string
	MayRun   func() bool // this bridge serves the master
	Backlog  *Backlog
	Tally    *tally.Tally

	mu        sync.Mutex
	known     map[string]*note // by the file's name
	recovered map[string]time.Time
}

// note is one file.
type note struct {
	name      string
	key       string
	accepted  time.Time
	isPartial bool // it lacks something of the job, so it can only be reported
	isTaken   bool // into the backlog
	isLost    bool // it has been counted as that
}

// keyOf tells a job from the others of its batch, which share its jid.
func keyOf(load salt.Map) string {
	return load.Get("jid").Text() + " " + string(load.Get("tgt").JSON())
}

func (n *Notes) path(name string) string {
	return filepath.Join(n.CacheDir(), "saltgate", "accepted", name)
}

// content is what a note says.
type content struct {
	load      salt.Map
	minions   salt.Value
	isPartial bool
}

func (n *Notes) read(name string) (c content, err error) {
	packed, err := masterfs.ReadFile(n.path(name))
	if err != nil {
		return c, err
	}
	fields, err := salt.ParseMap(packed)
	if err != nil {
		return c, err
	}
	if version, _ := fields.Get("version").Int(); version != 1 {
		return c, fmt.Errorf("its version is %d", version)
	}
	c.minions = fields.Get("minions")
	c.isPartial, _ = fields.Get("partial").Bool()
	c.load, err = salt.ParseMap(fields.Get("load"))
	return c, err
}

// minionsOf returns whom the master expects to answer, as far as it has noted that.
func (n *Notes) minionsOf(job *note) salt.Value {
	if job == nil {
		return salt.List()
	}
	c, err := n.read(job.name)
	if err != nil {
		return salt.List()
	}
	return c.minions
}

// untaken returns the notes of jobs that are not in the backlog, oldest first. The caller holds mu.
func (n *Notes) untaken(ctx context.Context) (notes []*note) {
	entries, _ := os.ReadDir(n.path("")) // a master without the job cache has none
	known := map[string]*note{}
	for _, entry := range entries {
		found := n.known[entry.Name()]
		if found == nil {
			found = n.learn(ctx, entry.Name())
		}
		if found == nil {
			continue
		}
		known[found.name] = found
		if !found.isTaken {
			notes = append(notes, found)
		}
	}
	n.known = known
	return notes
}

func (n *Notes) learn(ctx context.Context, name string) *note {
	digits, _, _ := strings.Cut(name, "-")
	nanoseconds, err := strconv.ParseInt(digits, 10, 64)
	if err != nil { // the master is still writing it
		return nil
	}
	c, err := n.read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		const hint = "see `salt-run jobs.list_jobs`, and run it again"
		n.Backlog.noteLost(ctx, fault.New(hint, "the master's note %s is unreadable: %w", name, err))
		n.Tally.NoteError(ctx, "note of a job not removed", masterfs.Remove(n.path(name)))
		return &note{name: name, isTaken: true}
	}
	return &note{name: name, key: keyOf(c.load), accepted: time.Unix(0, nanoseconds), isPartial: c.isPartial}
}

// claim returns the note of a job that the master has just published, or nil if it has none. The job is not new if it has
// been taken from its note already.
func (n *Notes) claim(ctx context.Context, load salt.Map) (found *note, isNew bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	key := keyOf(load)
	notes := n.untaken(ctx)
	if i := slices.IndexFunc(notes, func(other *note) bool { return other.key == key && !other.isLost }); i >= 0 {
		notes[i].isTaken = true
		return notes[i], true
	}
	_, wasRecovered := n.recovered[key]
	delete(n.recovered, key)
	return nil, !wasRecovered
}

// recover puts in the backlog each job that the master accepted before that time, and that the bridge has not heard.
func (n *Notes) recover(ctx context.Context, before time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.recovered == nil {
		n.recovered = map[string]time.Time{}
	}
	maps.DeleteFunc(n.recovered, func(_ string, when time.Time) bool { return time.Since(when) > lateFor })
	for _, missed := range n.untaken(ctx) {
		// One that can only be reported gets every chance to come from the master.
		if missed.accepted.After(before) || missed.isPartial && time.Since(missed.accepted) < publishLag {
			continue
		}
		c, err := n.read(missed.name)
		if err == nil {
			err = n.Backlog.push(job{load: c.load, read: time.Now(), note: missed, wasMissed: true, minions: c.minions})
		}
		if err != nil { // it is tried again
			return
		}
		missed.isTaken = true
		n.recovered[missed.key] = time.Now()
	}
}

// done removes a note, as the ledger has its job.
func (n *Notes) done(ctx context.Context, finished *note) {
	if finished != nil {
		n.Tally.NoteError(ctx, "note of a job not removed", masterfs.Remove(n.path(finished.name)))
	}
}

// giveBack keeps the note of a job that was not queued, so that it is tried again or reported.
func (n *Notes) giveBack(failed *note, isLost bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if failed != nil {
		failed.isTaken = false
		failed.isLost = failed.isLost || isLost
	}
}

// Run looks for missed jobs until ctx ends.
func (n *Notes) Run(ctx context.Context) {
	retry.Every(ctx, time.Second, func() {
		if n.MayRun() {
			n.recover(ctx, time.Now().Add(-publishLag))
		}
	})
}
