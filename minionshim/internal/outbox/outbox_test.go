package outbox

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// master takes every entry, except those that it has another status for.
type master struct {
	mu        sync.Mutex
	statuses  map[string]message.Status // by load
	taken     []string
	batchSize int
	back      time.Time // until when no bridge is there
}

func (m *master) answer(load string, status message.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.statuses[load] = status
}

func (m *master) Choose(_ context.Context, id string, _, _ bool) (wire.Bridge, error) {
	time.Sleep(time.Until(m.back))
	return wire.Bridge{ID: cmp.Or(id, "far")}, nil
}

func (m *master) BatchSize(wire.Bridge) int { return max(1, m.batchSize) }

func (m *master) SendBatch(_ context.Context, _ wire.Bridge, events []Entry) (int, error) {
	time.Sleep(time.Second)
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, e := range events {
		if m.statuses[string(e.Load)] != "" {
			return i, nil
		}
		m.taken = append(m.taken, string(e.Load))
	}
	return len(events), nil
}

func (m *master) Send(_ context.Context, _ wire.Bridge, e Entry) (message.Reply, error) {
	if e.Bridge == "far" {
		time.Sleep(time.Second)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if status := m.statuses[string(e.Load)]; status != "" && status != message.OK {
		return message.Reply{Status: status, Reason: "the disk is full"}, nil
	}
	m.taken = append(m.taken, string(e.Load))
	return message.Reply{Status: message.OK}, nil
}

func (*master) WasTaken(Entry) bool                  { return false }
func (*master) NoteTaken(Entry, message.Reply) error { return nil }

// rig is an outbox with room for three small entries, in a synctest bubble.
type rig struct {
	*Outbox
	t      *testing.T
	master *master
	config Config
}

func newRig(t *testing.T) *rig {
	quiet := slog.New(slog.DiscardHandler)
	r := &rig{t: t, master: &master{statuses: map[string]message.Status{}}}
	r.config = Config{Dir: t.TempDir(), Limit: 3 * diskBlock, Masters: r.master, Returns: r.master, Log: quiet, Tally: tally.New(quiet)}
	r.reopen()
	return r
}

func (r *rig) reopen() {
	var err error
	r.Outbox, err = Open(r.config)
	must(r.t, err)
}

func (r *rig) put(load string) error {
	return r.Put(Entry{Bridge: "b", Load: []byte(load), Stored: time.Now()}, true)
}

// run sends until stop is called.
func (r *rig) run() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// after lets d pass on the bubble's clock, and checks what the master has taken and what is left.
func (r *rig) after(d time.Duration, taken []string, left Size) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	r.master.mu.Lock()
	defer r.master.mu.Unlock()
	if !slices.Equal(r.master.taken, taken) || r.Size() != left {
		r.t.Errorf("the master took %q and %+v is left; want %q and %+v", r.master.taken, r.Size(), taken, left)
	}
}

func TestItRefusesWhatItCannotKeepAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		must(t, r.put("one"))
		must(t, os.Rename(r.config.Dir, r.config.Dir+".away")) // no file can be made, as on a full disk
		must(t, r.put("two"))
		must(t, os.Rename(r.config.Dir+".away", r.config.Dir))
		r.storeFromMemory()
		must(t, r.put("three"))
		if err := r.put("too many"); fault.Hint(err) == "" {
			t.Errorf("past the limit: %v", err)
		}
		r.reopen()
		defer r.run()()
		r.after(time.Second, []string{"one", "two", "three"}, Size{})
	})
}

func TestADamagedFileHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		must(t, r.put("one"))
		must(t, r.put("two"))
		must(t, os.WriteFile(r.files.path(file{1, Waiting}), []byte("\xc1"), 0o600))
		r.reopen()
		defer r.run()()
		r.after(time.Second, []string{"two"}, Size{})
		if left, err := List(r.config.Dir); err != nil || len(left) != 1 || left[0].State != Damaged {
			t.Errorf("it lists %+v: %v", left, err)
		}
	})
}

func TestALaterReleasesFileIsNotMisread(t *testing.T) {
	r := newRig(t)
	must(t, os.WriteFile(r.files.path(file{9, Waiting}), pack.Encode(Entry{Format: entryFormat + 1}), 0o600))
	if _, err := Open(r.config); fault.Hint(err) == "" {
		t.Errorf("it opened with %v", err)
	}
}

func TestAnEntryThatFailsIsKeptAndHoldsUpNoOther(t *testing.T) {
	for _, status := range []message.Status{"of a later release", message.Declined, message.Unsure} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.master.answer("one", status)
			must(t, r.put("one"))
			must(t, r.put("two"))
			defer r.run()()
			r.after(time.Minute, []string{"two"}, Size{Waiting: 1, Bytes: diskBlock})
			r.master.answer("one", message.OK)
			r.after(postponeFor, []string{"two", "one"}, Size{})
		})
	}
}

func TestWhatNoMasterTakesIsSetAsideAndCanBeSentAgain(t *testing.T) {
	for status, age := range map[message.Status]time.Duration{message.Refused: 0, message.Declined: setAsideAfter} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.master.answer("one", status)
			must(t, r.Put(Entry{Bridge: "b", JID: "7", Load: []byte("one"), Stored: time.Now().Add(-age)}, true))
			stop := r.run()
			r.after(time.Minute, nil, Size{SetAside: 1, Bytes: diskBlock})
			stop()

			r.reopen()
			r.master.answer("one", message.OK)
			must(t, r.put("two"))
			defer r.run()()
			r.after(time.Minute, []string{"two"}, Size{SetAside: 1, Bytes: diskBlock})
			left, err := List(r.config.Dir)
			if err != nil || len(left) != 1 || left[0].JID != "7" || !strings.Contains(left[0].Reason, "the disk is full") {
				t.Fatalf("it lists %+v: %v", left, err)
			}

			if _, err := Resend(r.config.Dir, []uint64{left[0].Number, 99}); fault.Hint(err) == "" {
				t.Errorf("a number that is not set aside gave %v", err)
			}
			r.after(time.Minute, []string{"two"}, Size{SetAside: 1, Bytes: diskBlock})
			_, err = Resend(r.config.Dir, nil)
			must(t, err)
			r.after(time.Minute, []string{"two", "one"}, Size{})
		})
	}
}

func TestDeletingFreesOnlyWhatIsSetAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.master.answer("refused", message.Refused)
		r.master.answer("waiting", message.Untaken)
		for _, load := range []string{"refused", "refused", "waiting"} {
			must(t, r.put(load))
		}
		defer r.run()()
		r.after(time.Minute, nil, Size{Waiting: 1, SetAside: 2, Bytes: 3 * diskBlock})
		if err := r.put("too many"); !strings.Contains(fault.Hint(err), "saltgate-shim outbox") {
			t.Errorf("a full outbox gave %v, with the hint %q", err, fault.Hint(err))
		}
		_, err := Delete(r.config.Dir, nil)
		must(t, err)
		r.after(time.Minute, nil, Size{Waiting: 1, Bytes: diskBlock})
	})
}

func TestEntriesForDifferentMastersKeepTheirOrderUnlessOneIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.config.Limit = 10 * diskBlock
		r.reopen()
		r.master.answer("stuck", message.Untaken)
		for _, e := range []Entry{
			{Bridge: "far", Load: []byte("1")}, {Bridge: "near", Load: []byte("2")}, {Bridge: "far", Load: []byte("3")},
			{Bridge: "dead", Load: []byte("stuck")}, {Bridge: "near", Load: []byte("4")},
			{Bridge: "other", Load: []byte("return"), JID: "1"},
		} {
			must(t, r.Put(e, true))
		}
		defer r.run()()
		time.Sleep(time.Minute)
		synctest.Wait()
		r.master.mu.Lock()
		defer r.master.mu.Unlock()
		events := slices.DeleteFunc(slices.Clone(r.master.taken), func(load string) bool { return load == "return" })
		if !slices.Equal(events, []string{"1", "2", "3", "4"}) || slices.Index(r.master.taken, "return") > slices.Index(r.master.taken, "3") {
			t.Errorf("the masters took %q", r.master.taken)
		}
	})
}

// backlog puts n events in an outbox that has no bridge, and returns their loads.
func (r *rig) backlog(n int) (loads []string) {
	r.config.Limit = 1000 * diskBlock
	r.reopen()
	for i := range n {
		loads = append(loads, strconv.Itoa(i))
		must(r.t, r.Put(Entry{Load: []byte(loads[i])}, false))
	}
	return loads
}

func TestANewEventStaysBehindThoseOfAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		loads := r.backlog(5)
		must(t, r.Put(Entry{Bridge: "far", Load: []byte("new")}, false))
		defer r.run()()
		r.after(time.Minute, append(loads, "new"), Size{})
	})
}

func TestEventsFromBeforeDuringAndAfterAnOutageKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.backlog(0)
		r.master.back = time.Now().Add(time.Minute)
		var loads []string
		put := func(bridges ...string) {
			for _, bridge := range bridges {
				load := strconv.Itoa(len(loads))
				loads = append(loads, load)
				must(t, r.Put(Entry{Bridge: bridge, Load: []byte(load)}, false))
			}
		}
		put("far", "far", "far", "", "", "")
		defer r.run()()
		time.Sleep(time.Minute + time.Second/2)
		put("near", "far")
		r.after(time.Minute, loads, Size{})
	})
}

func TestABacklogGoesInBatchesAndInOrderPastOneThatIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.master.batchSize = 20
		r.master.answer("30", message.Refused)
		loads := r.backlog(60)
		defer r.run()()
		r.after(7*time.Second, slices.Delete(loads, 30, 31), Size{SetAside: 1, Bytes: diskBlock})
	})
}

func TestOnlyAReturnThatFiredNoEventPassesABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.config.Limit = 1000 * diskBlock
		r.reopen()
		var loads []string
		for i := range backlog + 1 {
			loads = append(loads, strconv.Itoa(i))
			must(t, r.Put(Entry{Bridge: "far", Load: []byte(loads[i])}, false))
		}
		must(t, r.Put(Entry{Bridge: "far", JID: "1", Load: []byte("state")}, true))
		defer r.run()()
		time.Sleep(time.Second / 2)
		must(t, r.Put(Entry{Bridge: "far", JID: "2", Load: []byte("first"), Independent: true}, true))
		r.after(time.Minute, slices.Concat(loads[:1], []string{"first"}, loads[1:], []string{"state"}), Size{})
	})
}
