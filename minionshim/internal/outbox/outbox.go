// Package outbox keeps a minion's returns and events on disk until a master has taken them. It deletes no other: what
// no master will take is set aside, where an operator can list it and have it sent again.
//
// The shim calls Put as the minion's requests come. Run sends each lane of entries from a goroutine of its own, to the
// master that Masters chooses. List, Resend and Delete work on the files alone, so another process can call them.
package outbox

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
)

const (
	// diskBlock is the least that a file costs.
	diskBlock = 4096
	// maxUnstored bounds the entries that a full disk leaves in memory. It has room for the largest.
	maxUnstored = message.MaxSize + 16<<20
)

// Entry is a return or an event.
type Entry struct {
	Format int       `msgpack:"format"`
	ID     uint64    `msgpack:"id"`     // lets a bridge drop a repeat
	Bridge string    `msgpack:"bridge"` // the one that should get it, or may have it already
	JID    string    `msgpack:"jid,omitempty"`
	Start  bool      `msgpack:"start,omitempty"` // a start event, which the bridge paces
	Load   []byte    `msgpack:"load"`
	Stored time.Time `msgpack:"stored"`
	Reason string    `msgpack:"reason,omitempty"` // why it was last set aside

	// Independent is set for a return whose job has fired no event. It need not wait for a backlog of them.
	Independent bool `msgpack:"-"`
}

func (e Entry) cost() int64 { return int64(len(e.Load)/diskBlock+1) * diskBlock }

func (e Entry) lane() lane {
	return lane{bridge: e.Bridge, large: len(e.Load) > message.PieceSize, start: e.Start}
}

func (e Entry) item(number uint64, pinned bool) item {
	return item{number: number, size: e.cost(), lane: e.lane(), isEvent: e.JID == "", pinned: pinned}
}

// lane is a queue of entries. A large or paced one, or a dead bridge, holds up other lanes only for stuckAfter.
type lane struct {
	bridge string
	large  bool
	start  bool
	ahead  bool // of returns that pass a backlog of events
}

// item is what is kept of a waiting entry in memory.
type item struct {
	number    uint64
	size      int64
	lane      lane
	isEvent   bool
	pinned    bool      // its bridge is waited for: it published the job, or may have the entry
	failures  int       // how often a master has failed on it
	notBefore time.Time // set while it is postponed
}

// Config says where an outbox is, and whom it sends to.
type Config struct {
	Dir     string
	Limit   int64 // in bytes, with what is set aside
	Masters Masters
	Returns Returns
	Log     *slog.Logger
	Tally   *tally.Tally
}

// Size is how much an outbox holds.
type Size struct {
	Waiting  int
	SetAside int
	Bytes    int64
}

// Outbox is safe for concurrent use.
type Outbox struct {
	config  Config
	files   directory
	changed wake.Signal
	storing sync.Mutex // keeps an entry from being written to the disk just as it is removed

	mu        sync.Mutex
	lanes     map[lane][]item
	sending   map[lane]bool
	heads     map[lane]head
	postponed []item
	aside     map[uint64]int64     // sizes, by number
	untaken   map[string]time.Time // by bridge: since when it has turned every entry away
	unstored  map[uint64]Entry     // by number: those that the disk has refused
	waiting   int
	used      int64
	last      uint64 // the highest number of a file
}

// Open reads the outbox in config.Dir, or creates it.
func Open(config Config) (*Outbox, error) {
	o := &Outbox{
		config: config, files: directory(config.Dir),
		lanes: map[lane][]item{}, sending: map[lane]bool{}, aside: map[uint64]int64{}, untaken: map[string]time.Time{},
		unstored: map[uint64]Entry{}, heads: map[lane]head{},
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	statedir.Sweep(config.Dir)
	files, err := o.files.list()
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		o.last = max(o.last, f.number)
		if err := o.load(f); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// load takes in a file that an earlier run left.
func (o *Outbox) load(f file) error {
	if f.state == Damaged {
		return nil
	}
	e, err := o.files.read(f)
	if errors.Is(err, errDamaged) {
		o.config.Tally.Note("outbox file set aside", errors.Join(err, o.files.move(f, Damaged)))
		return nil
	}
	if err != nil {
		return err
	}
	o.used += e.cost()
	if f.state != Waiting {
		o.aside[f.number] = e.cost()
		return nil
	}
	o.waiting++
	o.enqueue(e.item(f.number, true))
	return nil
}

// Put returns once e is on disk. If the disk is full it keeps e in memory, and sends it from there.
// A pinned entry waits for its bridge to come back before it goes to another.
func (o *Outbox) Put(e Entry, pinned bool) error {
	if len(e.Load) > message.MaxSize {
		return message.ErrTooLarge
	}
	number, err := o.reserve(e.cost())
	if err != nil {
		return err
	}
	it := e.item(number, pinned)
	it.lane.ahead = e.Independent && o.hasBacklog()
	err = o.files.write(it.file(), e)
	if err != nil {
		err = o.keepInMemory(it, e, err)
	}
	if err != nil {
		_ = o.remove(it) // the file is there if only the last flush failed
		return err
	}
	o.enqueue(it)
	return nil
}

// Size returns how much the outbox holds.
func (o *Outbox) Size() Size {
	o.mu.Lock()
	defer o.mu.Unlock()
	return Size{Waiting: o.waiting, SetAside: len(o.aside), Bytes: o.used}
}

// reserve makes room for an entry, and returns its number.
func (o *Outbox) reserve(size int64) (uint64, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.used+size > o.config.Limit {
		hint := "it empties once a master can be reached; --outbox-mib raises the limit"
		if len(o.aside) > 0 {
			hint = "send again or delete what `saltgate-shim outbox` shows as set aside; --outbox-mib raises the limit"
		}
		return 0, fault.New(hint, "the outbox is full: it holds %d of %d bytes, and this needs %d", o.used, o.config.Limit, size)
	}
	o.last++
	o.waiting++
	o.used += size
	return o.last, nil
}

// release gives up the room of a waiting entry.
func (o *Outbox) release(it item) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting--
	o.used -= it.size
}

func (o *Outbox) remove(it item) error {
	defer o.release(it)
	o.storing.Lock()
	defer o.storing.Unlock()
	o.dropFromMemory(it.number)
	if err := os.Remove(o.files.path(it.file())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (o *Outbox) enqueue(it item) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lanes[it.lane] = append(o.lanes[it.lane], it)
	o.changed.Fire()
}

func (it item) file() file { return file{it.number, Waiting} }
