// Package journal remembers on disk which jobs the shim has handed to its minion, so that none runs twice, and reports
// what became of each for `saltgate jobs`.
//
// The shim's job loop calls MayRun, Reserve and Decide, and its outbox calls Find and Returned. Run reports and tidies
// beside them. Every method is safe for concurrent use.
package journal

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/minionshim/internal/clock"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
)

const (
	// Expired jobs are kept, within these bounds, until they have returned and
	// their verdict is reported: a return must find the job's bridge.
	keepOpenJobs = 8 * 24 * time.Hour
	maxOpenJobs  = 2000
)

// Entry is what became of one job here.
type Entry struct {
	ID       message.JobID   `msgpack:"id"`
	JID      string          `msgpack:"jid"`
	Bridge   string          `msgpack:"bridge"`
	Issued   time.Time       `msgpack:"issued"`
	Expires  time.Time       `msgpack:"expires"`
	Verdict  message.Verdict `msgpack:"verdict"`
	Retcode  *int64          `msgpack:"retcode,omitempty"`
	ReturnID uint64          `msgpack:"letter,omitempty"` // outbox id of the return that a master took
	Reported bool            `msgpack:"reported,omitempty"`
	Process  procs.Process   `msgpack:"process,omitempty"`  // in which it was seen to run
	Answered bool            `msgpack:"answered,omitempty"` // its return is in the outbox

	Reserved time.Time `msgpack:"-"` // by the host's clock; zero after a restart
}

// record is a job, or the marks that outlast the jobs.
type record struct {
	Job    *Entry               `msgpack:"job,omitempty"`
	Latest map[string]time.Time `msgpack:"latest,omitempty"`
}

// everyBridge is the key in latest of a mark that holds for all bridges.
const everyBridge = ""

// Journal is the jobs that one shim has dealt with.
type Journal struct {
	changed wake.Signal

	mu     sync.Mutex
	file   *logFile[record]
	jobs   map[message.JobID]*Entry
	byJID  map[string]*Entry
	latest map[string]time.Time // the newest job's Issued, by bridge
	last   *Entry
	// foundDamaged is the host's time at which the file was found so. It is zero once the jobs from before then are barred.
	foundDamaged time.Time
	isDamaged    bool          // the file stays as it is until one with that bar replaces it
	handing      message.JobID // reserved, with no verdict yet
}

// Open reads the journal at path, or creates it.
func Open(path string, log *slog.Logger) (*Journal, error) {
	j := &Journal{jobs: map[message.JobID]*Entry{}, byJID: map[string]*Entry{}, latest: map[string]time.Time{}}
	var err error
	j.file, err = openLog(path, j.apply)
	if errors.Is(err, errDamaged) {
		log.Warn("jobs from before now will not run", fault.Attr(fault.WithHint(err, "check the disk")))
		j.foundDamaged, j.isDamaged, err = time.Now(), true, nil
	}
	return j, err
}

// Close releases the file.
func (j *Journal) Close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.file.close()
}

func (j *Journal) apply(r record) {
	maps.Copy(j.latest, r.Latest)
	e := r.Job
	if e == nil {
		return
	}
	if old := j.jobs[e.ID]; old != nil {
		*old = *e
		return
	}
	j.jobs[e.ID], j.byJID[e.JID], j.last = e, e, e
	if e.Issued.After(j.latest[e.Bridge]) {
		j.latest[e.Bridge] = e.Issued
	}
}

// barEarlierJobs makes up for what a damaged file has lost. The caller holds mu.
func (j *Journal) barEarlierJobs(vouched clock.Reading) {
	if !j.foundDamaged.IsZero() {
		j.latest[everyBridge], j.foundDamaged = vouched.At(j.foundDamaged), time.Time{}
	}
}

// replaceIfDamaged follows barEarlierJobs. The caller holds mu.
func (j *Journal) replaceIfDamaged() error {
	if !j.isDamaged {
		return nil
	}
	err := j.rewrite()
	j.isDamaged = err != nil
	return err
}

// MayRun reports whether the job may run. A plain repeat is no error.
func (j *Journal) MayRun(head message.JobHead, vouched clock.Reading) (bool, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.barEarlierJobs(vouched)
	if j.jobs[head.ID] != nil {
		return false, nil
	}
	if !head.Issued.After(j.latest[head.Bridge]) || !head.Issued.After(j.latest[everyBridge]) {
		return false, fault.New("unless its bridge's clock was set back, a gateway is replaying jobs", "a later job of its bridge came before it")
	}
	return true, nil
}

// Reserve returns once e is on disk.
func (j *Journal) Reserve(e Entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.replaceIfDamaged(); err != nil {
		return err
	}
	e.Reserved = time.Now()
	r := record{Job: &e}
	if err := j.file.append(r, true); err != nil {
		return err
	}
	j.apply(r)
	j.handing = e.ID
	return nil
}

// write takes effect even if the disk fails. Losing it to a crash only leaves
// an older verdict. The caller holds mu.
func (j *Journal) write(e Entry) error {
	r := record{Job: &e}
	j.apply(r)
	j.changed.Fire()
	if j.isDamaged {
		return nil
	}
	return j.file.append(r, false)
}

// Decide records a job's verdict, unless the job has returned already.
func (j *Journal) Decide(e Entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.handing = message.JobID{}
	old := j.jobs[e.ID]
	if old != nil && old.Verdict == message.Returned {
		j.changed.Fire()
		return nil
	}
	if old != nil {
		e.Answered, e.Reserved = old.Answered, old.Reserved
	}
	return j.write(e)
}

// Returned notes that a master has taken the job's return.
func (j *Journal) Returned(jid string, returnID uint64, retcode *int64, reported bool) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.byJID[jid] == nil {
		return nil
	}
	e := *j.byJID[jid]
	e.Verdict, e.ReturnID, e.Retcode, e.Reported = message.Returned, returnID, retcode, reported
	return j.write(e)
}

// changeDelivered changes the entry of a job that has been delivered, and has not ended.
func (j *Journal) changeDelivered(jid string, change func(*Entry)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if old := j.byJID[jid]; old != nil && old.Verdict == message.Delivered && !old.Answered {
		e := *old
		change(&e)
		_ = j.write(e) // it holds in memory, and the next job's entry reports the disk
	}
}

// Runs notes the process of a job.
func (j *Journal) Runs(jid string, process procs.Process) {
	j.changeDelivered(jid, func(e *Entry) { e.Process = process })
}

// Answered notes that the minion has sent a job's return. A quick job is spared the write.
func (j *Journal) Answered(jid string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	e := j.byJID[jid]
	if e == nil {
		return
	}
	e.Answered = true
	if e.Process.PID != 0 {
		_ = j.write(*e) // as above
	}
}

// Killed notes that a job has ended with no return.
func (j *Journal) Killed(jid string) {
	j.changeDelivered(jid, func(e *Entry) { e.Verdict, e.Reported = message.Killed, false })
}

// Running returns the jobs that have been seen to run, and have not ended.
func (j *Journal) Running() (running []Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.jobs {
		if e.Verdict == message.Delivered && e.Process.PID != 0 && !e.Answered {
			running = append(running, *e)
		}
	}
	return running
}

// Find returns the latest job with jid, or the zero entry.
func (j *Journal) Find(jid string) Entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	if e := j.byJID[jid]; e != nil {
		return *e
	}
	return Entry{}
}

// LastID returns the id of the last job, or nil.
func (j *Journal) LastID() []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.last == nil {
		return nil
	}
	return slices.Clone(j.last.ID[:])
}

// AllReported reports whether the ledger has the verdict of every job here.
func (j *Journal) AllReported() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.jobs {
		if !e.Reported {
			return false
		}
	}
	return true
}

// Changed is closed when a verdict is next decided or reported.
func (j *Journal) Changed() <-chan struct{} { return j.changed.Next() }

func (j *Journal) unreported() (entries []Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.jobs {
		if !e.Reported && e.ID != j.handing && len(entries) < message.MaxReceipts {
			entries = append(entries, *e)
		}
	}
	return entries
}

func (j *Journal) reported(entries []Entry) (err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range entries {
		if now := j.jobs[e.ID]; now != nil && *now == e {
			e.Reported = true
			err = cmp.Or(err, j.write(e))
		}
	}
	return err
}

func (j *Journal) sorted() []*Entry {
	return slices.SortedFunc(maps.Values(j.jobs), func(a, b *Entry) int { return a.Issued.Compare(b.Issued) })
}

// tidy forgets finished jobs, and shrinks the file when they are most of it.
func (j *Journal) tidy(vouched clock.Reading) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.barEarlierJobs(vouched)
	now, open := vouched.At(time.Now()), 0
	for _, e := range slices.Backward(j.sorted()) {
		if now.Before(e.Expires) {
			continue
		}
		finished := e.Reported && (e.Verdict == message.Returned || !e.Verdict.MayHaveRun())
		if !finished && open < maxOpenJobs && now.Sub(e.Expires) < keepOpenJobs {
			open++
			continue
		}
		delete(j.jobs, e.ID)
		if j.byJID[e.JID] == e {
			delete(j.byJID, e.JID)
		}
	}
	maps.DeleteFunc(j.latest, func(_ string, t time.Time) bool { return now.Sub(t) > keepOpenJobs })
	if j.file.records < 4*len(j.jobs)+256 || j.isDamaged {
		return j.replaceIfDamaged()
	}
	return j.rewrite()
}

func (j *Journal) rewrite() error {
	var records []record
	for _, e := range j.sorted() {
		records = append(records, record{Job: e})
	}
	// The cursor must not go back to a job that an open entry happens to name.
	if j.last != nil {
		records = append(slices.DeleteFunc(records, func(r record) bool { return r.Job == j.last }), record{Job: j.last})
	}
	return j.file.replace(append(records, record{Latest: j.latest}))
}
