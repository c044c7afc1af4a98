package gateway

import (
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// maxLogBytes bounds the jobs of all fleets together. One fleet alone can get twice what its stream holds.
const maxLogBytes = 4 * bus.MaxJobBytes

var (
	errLate     = fault.New("check the clocks of its bridge and of this gateway", "a job had expired when it was read")
	errNoMemory = fault.New("give the fleet a shorter --job-expiry", "the fleet's waiting jobs take all of its share of the gateway's memory")
)

// jobLog is a fleet's unexpired jobs in the stream's order, each encoded once.
// A session is only a position in it, so a stalled one holds nothing up.
type jobLog struct {
	first   uint64 // the position of entries[0]
	entries []*job
	places  map[message.JobID]uint64
	memory  *share.Pool // of all fleets
	// early has the latest cancellations of unknown jobs. A job is listed before it is queued, so one may come ahead of it.
	early []message.JobID
}

const maxEarlyCancellations = 256

type job struct {
	id              message.JobID
	size            int
	frame           []byte // nil once expired
	target          target.Hint
	issued, expires time.Time
	cancelled       bool // frame is then the cancellation
}

func (j *job) cancel() {
	j.cancelled = true
	j.frame = wire.Frame{Cancel: j.id[:]}.Encode()
}

// after returns where a shim resumes. An unknown cursor costs only repeats.
func (l *jobLog) after(cursor []byte) uint64 {
	if len(cursor) == len(message.JobID{}) {
		if place, ok := l.places[message.JobID(cursor)]; ok {
			return place + 1
		}
	}
	return l.first
}

func (l *jobLog) end() uint64 { return l.first + uint64(len(l.entries)) }

// appendDue adds the jobs that s has not had, as far as the shim has room, and moves s past them.
func (l *jobLog) appendDue(s *session, batch []byte) []byte {
	if s.sent.allJobs {
		return batch
	}
	now := time.Now()
	s.sent.job = max(s.sent.job, l.first)
	for ; s.sent.job < l.end() && len(batch) < batchSize; s.sent.job++ {
		j := l.entries[s.sent.job-l.first]
		if now.After(j.expires) || j.issued.Before(s.admitted) || !s.wants(j.target) {
			continue
		}
		if !j.cancelled {
			if s.credit == 0 {
				break
			}
			s.credit--
		}
		batch = append(batch, j.frame...)
	}
	s.sent.allJobs = s.sent.job == l.end()
	return batch
}

func (g *gateway) takeJob(f *fleet, stored bus.Stored, isLive bool) {
	m, err := bus.Decode[bus.JobMessage](stored.Data)
	switch {
	case err != nil:
	case m.Cancel != nil:
		f.cancel(*m.Cancel)
	case stored.Seq <= f.dropped.Seq && !stored.Time.After(f.dropped.Time):
		// It was read before. If it was dropped then, so was its cancellation.
	case m.Job != nil:
		err = g.offer(f, *m.Job, m.Target)
	}
	if errors.Is(err, errNoMemory) {
		f.dropped = bus.Stored{Seq: stored.Seq, Time: stored.Time}
	}
	if errors.Is(err, errLate) {
		if isLive { // while catching up it is routine
			g.tally.Note("job arrived expired", err, "fleet", f.name)
		}
	} else if err != nil {
		g.tally.Note("stored job not taken", err, "fleet", f.name, "sequence", stored.Seq)
	}
}

func (g *gateway) offer(f *fleet, sealed wire.Job, hint target.Hint) error {
	head, err := message.PeekJob(sealed)
	if err != nil {
		return err
	}
	j := &job{id: head.ID, frame: wire.Frame{Job: &sealed}.Encode(), target: hint, issued: head.Issued, expires: head.Expires}
	if len(j.frame) > wire.MaxFrame {
		return errors.New("it does not fit a frame")
	}
	if time.Now().After(j.expires) {
		return errLate
	}
	// The head is unverified, so the stream's own bounds may not hold for it.
	j.size = len(j.frame) + len(hint.IDs) + len(hint.Glob) + 256
	if time.Until(j.expires) > 2*bus.MaxJobExpiry {
		return errors.New("it would wait for longer than any job may")
	}
	sessions, added, err := f.append(j)
	if errors.Is(err, errNoMemory) {
		_ = g.meters.refuse(f.name, record.InFlightQuota) // err says more
	}
	if !added {
		return err
	}
	f.writers.wake(sessions...)
	g.meters.jobs.Add(1)
	g.Log.Info("job offered", "jid", short(head.JID), "fleet", f.name, "connections", len(sessions))
	return nil
}

// append returns the sessions that j is for. It passes over a repeat.
func (f *fleet) append(j *job) (sessions []*session, added bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := &f.log
	if _, repeat := l.places[j.id]; repeat {
		return nil, false, nil
	}
	if hasRoom := l.memory.Take(f.name, j.size); !hasRoom {
		return nil, false, errNoMemory
	}
	if l.places == nil {
		l.places = map[message.JobID]uint64{}
	}
	if slices.Contains(l.early, j.id) {
		j.cancel()
	}
	sessions = f.matchingLocked(j.target)
	for _, s := range sessions {
		if s.sent.allJobs {
			s.sent.job, s.sent.allJobs = l.end(), false
		}
	}
	l.places[j.id] = l.end()
	l.entries = append(l.entries, j)
	return sessions, true, nil
}

func (f *fleet) cancel(id message.JobID) {
	frame := wire.Frame{Cancel: id[:]}
	f.mu.Lock()
	place, known := f.log.places[id]
	if !known {
		f.log.early = append(f.log.early, id)
		f.log.early = f.log.early[max(0, len(f.log.early)-maxEarlyCancellations):]
		f.mu.Unlock()
		return
	}
	j := f.log.entries[place-f.log.first]
	if j.cancelled {
		f.mu.Unlock()
		return
	}
	j.cancel()
	hint := j.target
	f.mu.Unlock()
	for _, s := range f.matching(hint) {
		s.send(frame)
	}
}

func (f *fleet) dropExpiredJobs() {
	f.mu.Lock()
	defer f.mu.Unlock()
	l, now := &f.log, time.Now()
	for _, j := range l.entries {
		if now.After(j.expires) {
			l.memory.Give(f.name, j.size)
			*j = job{id: j.id, target: target.Hint{List: true}}
		}
	}
	for len(l.entries) > 0 && l.entries[0].frame == nil {
		delete(l.places, l.entries[0].id)
		l.first, l.entries = l.first+1, l.entries[1:]
	}
}
