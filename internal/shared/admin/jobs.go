package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

// Job is one job. Its function and returns are sealed, so they are known only after AddResults.
type Job struct {
	JID       string          `json:"jid"`
	Fleet     string          `json:"fleet"`
	Bridge    string          `json:"bridge"`
	Issued    time.Time       `json:"issued"`
	Expires   time.Time       `json:"expires"`
	Cancelled time.Time       `json:"cancelled,omitzero"`
	Function  json.RawMessage `json:"function,omitempty"`
	Minions   []Verdict       `json:"minions,omitempty"`
	NoReturns string          `json:"no_returns,omitempty"` // why the history could not be read

	Polls    string          `json:"polls,omitempty" jsonschema:"The jid after which it asks, if it is a saltutil.find_job."`
	Doctor   bool            `json:"doctor,omitempty" jsonschema:"It is one of saltgate doctor's."`
	Polled   int             `json:"polled,omitempty" jsonschema:"How often Salt has asked after it."`
	Outcomes map[Outcome]int `json:"outcomes,omitempty" jsonschema:"The number of minions with each verdict, or that failed."`
}

// Outcome is a verdict, or Failed.
type Outcome string

// Failed sets apart the returns with a retcode.
const Failed Outcome = "failed"

// Outcomes lists them, the worst first.
func Outcomes() []Outcome {
	all := []Outcome{Failed}
	for _, v := range []message.Verdict{
		message.Killed, message.Unknown, message.Unsent, message.Expired, message.Cancelled, message.Waiting, message.Delivered, message.Returned,
	} {
		all = append(all, Outcome(v))
	}
	return all
}

// Ledger answers questions about jobs. It is safe for concurrent use.
type Ledger struct {
	feed      *feed
	counted   memo[Job]
	functions memo[json.RawMessage]
}

// Verdict is what became of a job at one minion.
type Verdict struct {
	ID       string          `json:"id"`
	Verdict  message.Verdict `json:"verdict"`
	Retcode  *int64          `json:"retcode,omitempty"`
	Return   json.RawMessage `json:"return,omitempty"`
	TooLarge bool            `json:"too_large,omitempty"` // the return is left out
}

// Outcome is the verdict, or Failed.
func (v Verdict) Outcome() Outcome {
	if v.Retcode != nil && *v.Retcode != 0 {
		return Failed
	}
	return Outcome(v.Verdict)
}

// WasHandedOver reports whether the shim has said that the minion got the job.
func (v Verdict) WasHandedOver() bool { return v.Verdict.MayHaveRun() && v.Verdict != message.Unknown }

// ErrNoJob means that no bridge has queued the job.
var ErrNoJob = errors.New("no job has the jid")

// AddResults adds what the fleet's history has. That includes runners, and minions that connect directly.
func (j *Job) AddResults(found caapi.JobResults) {
	j.Function = found.Function
	places := map[string]int{}
	for i, v := range j.Minions {
		places[v.ID] = i
	}
	for _, r := range found.Results {
		v := Verdict{ID: r.ID, Verdict: message.Returned, Retcode: r.Retcode, Return: r.Return, TooLarge: r.TooLarge}
		if i, isListed := places[r.ID]; isListed {
			j.Minions[i] = v
		} else {
			j.Minions = append(j.Minions, v)
		}
	}
	j.count()
}

func (j *Job) count() {
	j.Outcomes = map[Outcome]int{}
	for _, v := range j.Minions {
		j.Outcomes[v.Outcome()]++
	}
}

func jobOf(m bus.Stored, e bus.LedgerEntry) Job {
	return Job{
		JID:     record.Untoken(bus.Part(m.Subject, 4)),
		Fleet:   bus.FleetOf(m.Subject),
		Bridge:  fmt.Sprintf("%.255s", e.Bridge),
		Issued:  timespan.Plain(e.Issued),
		Expires: timespan.Plain(e.Expires),
		Polls:   fmt.Sprintf("%.255s", e.Polls),
		Doctor:  e.IsTrial,
	}
}

// scan reads the ledger of one fleet, or of all. It calls each for one entry at a time, and for a fleet's in order.
func (l *Ledger) scan(ctx context.Context, fleet string, part stretch, each func(bus.Stored, bus.LedgerEntry)) error {
	conn := l.feed.conn.Load()
	if conn == nil {
		return l.feed.whyBlind()
	}
	var turn sync.Mutex
	scans, ctx := errgroup.WithContext(ctx)
	scans.SetLimit(8)
	for _, fleet := range l.feed.served(fleet) {
		scans.Go(func() error {
			return part.read(ctx, conn, fleet, func(m bus.Stored, e bus.LedgerEntry) {
				turn.Lock()
				defer turn.Unlock()
				each(m, e)
			})
		})
	}
	return scans.Wait()
}

// stretch is a part of a ledger. A field that is zero matches all.
type stretch struct {
	kind     bus.LedgerKind
	jid      string
	from, to time.Time
}

var errPastStretch = errors.New("the rest is later")

func (s stretch) read(ctx context.Context, conn *bus.Conn, fleet string, each func(bus.Stored, bus.LedgerEntry)) error {
	filter := bus.AllLedger(fleet, cmp.Or(s.kind, "*"))
	if s.jid != "" {
		filter = bus.Ledger(fleet, cmp.Or(s.kind, "*"), s.jid)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var last uint64
	take := func(m bus.Stored) {
		if !s.to.IsZero() && !m.Time.Before(s.to) {
			stop(errPastStretch)
			return
		}
		e, err := bus.Decode[bus.LedgerEntry](m.Data)
		if err == nil && m.Seq > last {
			last = m.Seq
			each(m, e)
		}
	}
	err := conn.Scan(ctx, bus.Reader{Stream: bus.LedgerStream.Of(fleet), Filter: filter, Since: s.from, Each: take})
	if errors.Is(context.Cause(ctx), errPastStretch) {
		return nil
	}
	return err
}

// history is the ledger's entries for one jid.
type history struct {
	Job
	fleets   map[string]bool
	copies   []bus.LedgerEntry // a master may publish a jid more than once
	expected map[string]bool   // nil if the master's list was not recorded
	receipts map[string]message.Receipt
	managers map[string]string // of the expected resources
}

// finality orders verdicts, as receipts may arrive in any order.
var finality = []message.Verdict{message.Expired, message.Cancelled, message.Unknown, message.Delivered, message.Killed, message.Returned}

func (h *history) add(m bus.Stored, e bus.LedgerEntry) {
	switch bus.LedgerKind(bus.Part(m.Subject, 3)) {
	case bus.JobEntry:
		if e.Job != nil && e.Target != nil {
			// A batch is one jid that is published in parts. It lasts from the first to the end of the last.
			job := jobOf(m, e)
			job.Issued, job.Cancelled, job.Polled = cmp.Or(h.Issued, job.Issued), h.Cancelled, h.Polled
			h.Job, h.copies, h.fleets[job.Fleet] = job, append(h.copies, e), true
		}
	case bus.RefusalEntry:
		for i, listed := range h.copies {
			h.copies[i].Unsent = listed.Unsent || e.Job != nil && *listed.Job == *e.Job
		}
	case bus.PollEntry:
		h.Polled++
	case bus.CancelEntry:
		h.Cancelled = cmp.Or(h.Cancelled, m.Time)
	case bus.TargetsEntry:
		if h.expected == nil {
			h.expected = map[string]bool{}
		}
		for _, id := range e.Minions {
			h.expected[id] = true
		}
		maps.Copy(h.managers, e.Managers)
	case bus.ReceiptEntry:
		for _, id := range e.Minions {
			if e.Receipt != nil && slices.Index(finality, e.Receipt.Verdict) > slices.Index(finality, h.receipts[id].Verdict) {
				h.receipts[id] = *e.Receipt
			}
		}
	}
}

func (l *Ledger) history(ctx context.Context, fleet, jid string) (*history, error) {
	h := &history{fleets: map[string]bool{}, receipts: map[string]message.Receipt{}, managers: map[string]string{}}
	err := l.feed.checkFleet(fleet)
	if err == nil && jid != "" && len(jid) <= 255 {
		err = l.scan(ctx, fleet, stretch{jid: jid}, h.add)
	}
	switch {
	case err != nil:
		return nil, err
	case len(h.fleets) == 0:
		return nil, newMistake("see `saltgate jobs`; a job is there once its bridge has queued it", "%w %.64q", ErrNoJob, jid)
	case len(h.fleets) > 1:
		return nil, newMistake("add --fleet", "the fleets %q each have a job %.64q", slices.Sorted(maps.Keys(h.fleets)), jid)
	case fleet == "": // again, without what another fleet's minions say of this jid
		return l.history(ctx, h.Fleet, jid)
	}
	return h, nil
}

// Job returns one job with a verdict for each minion that it was for.
func (l *Ledger) Job(ctx context.Context, fleet, jid string) (Job, error) {
	h, err := l.history(ctx, fleet, jid)
	if err != nil {
		return Job{}, err
	}
	job := l.judge(h)
	// Only the verdict of a minion that has said nothing depends on its presence.
	if !slices.ContainsFunc(job.Minions, func(v Verdict) bool { return h.receipts[v.ID].Verdict == "" && v.Verdict != message.Waiting }) {
		return job, nil
	}
	if err := l.feed.await(ctx, h.Fleet, bus.Patience); err != nil {
		return Job{}, err
	}
	return l.judge(h), nil
}

func (l *Ledger) judge(h *history) Job {
	job := h.Job
	for _, id := range l.candidates(h) {
		m := l.feed.roster.Member(identity.NewName(identity.Minion, h.Fleet, id))
		if m.State == "" {
			continue
		}
		targeted := h.expected[id]
		if h.expected == nil && m.Enrolled.Before(h.Issued) && (m.State == record.Active || m.Changed.After(h.Issued)) {
			targeted = slices.ContainsFunc(h.copies, func(e bus.LedgerEntry) bool { return e.Target.Matches(id, target.KeyOf(id)) })
		}
		// A job by grain is handed to every minion, and most ignore it.
		if targeted || h.receipts[id].Verdict == message.Returned {
			job.Minions = append(job.Minions, l.verdict(h, id, cmp.Or(m.Parent, id)))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(h.managers)) {
		job.Minions = append(job.Minions, l.verdict(h, id, h.managers[id]))
	}
	job.count()
	return job
}

// candidates returns, in order, the ids that the job may have been for.
func (l *Ledger) candidates(h *history) (ids []string) {
	if h.expected == nil {
		ids = l.feed.roster.MinionIDs(h.Fleet)
	} else {
		ids = slices.AppendSeq(slices.Collect(maps.Keys(h.expected)), maps.Keys(h.receipts))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// verdict returns that of id, whose jobs go through the shim of the minion host.
func (l *Ledger) verdict(h *history, id, host string) Verdict {
	own, hosts := h.receipts[id], h.receipts[host]
	switch {
	case own.Verdict != "":
		return Verdict{ID: id, Verdict: own.Verdict, Retcode: own.Retcode}
	case hosts.Verdict == message.Returned:
		return Verdict{ID: id, Verdict: message.Delivered}
	case hosts.Verdict != "":
		return Verdict{ID: id, Verdict: hosts.Verdict}
	}
	return Verdict{ID: id, Verdict: h.silence(l.feed.presence.Of(identity.NewName(identity.Minion, h.Fleet, host)), time.Now())}
}

// silence returns what it means that a shim has said nothing of the job. It may have run it, and been cut off.
func (h *history) silence(shim presence.Minion, now time.Time) message.Verdict {
	if !slices.ContainsFunc(h.copies, func(e bus.LedgerEntry) bool { return !e.Unsent }) {
		return message.Unsent
	}
	end, notRun := h.Expires, message.Expired
	if !h.Cancelled.IsZero() {
		end, notRun = h.Cancelled, message.Cancelled
	} else if now.Before(end) {
		return message.Waiting
	}
	wasAway := !shim.Connected && shim.AwayBy.Before(h.Issued)
	hasReportedAll := shim.Reported && shim.Since.After(end)
	if wasAway || hasReportedAll {
		return notRun
	}
	return message.Unknown
}

// Cancel keeps a job from the minions that have not been given it, and returns its fleet. Only the CA may.
func (l *Ledger) Cancel(ctx context.Context, fleet, jid string) (string, error) {
	h, err := l.history(ctx, fleet, jid)
	if err != nil {
		return "", err
	}
	if time.Now().After(h.Expires) {
		return "", newMistake("to stop it where it runs, use saltutil.kill_job", "job %.64q has expired, so it waits for nobody", jid)
	}
	for _, e := range h.copies {
		if err := l.feed.conn.Load().StoreUntil(ctx, bus.Jobs(h.Fleet), bus.Encode(bus.JobMessage{Cancel: e.Job}), e.Expires); err != nil {
			return "", err
		}
	}
	return h.Fleet, l.feed.conn.Load().Store(ctx, bus.Ledger(h.Fleet, bus.CancelEntry, jid), bus.Encode(bus.LedgerEntry{}))
}
