package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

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
}

// Verdict is what became of a job at one minion.
type Verdict struct {
	ID       string          `json:"id"`
	Verdict  message.Verdict `json:"verdict"`
	Retcode  *int64          `json:"retcode,omitempty"`
	Return   json.RawMessage `json:"return,omitempty"`
	TooLarge bool            `json:"too_large,omitempty"` // the return is left out
}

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
}

func jobOf(m bus.Stored, e bus.LedgerEntry) Job {
	return Job{
		JID:     record.Untoken(bus.Part(m.Subject, 4)),
		Fleet:   bus.FleetOf(m.Subject),
		Bridge:  e.Bridge,
		Issued:  e.Issued,
		Expires: e.Expires,
	}
}

// scan reads the ledger of one fleet, or of all. It calls each for one entry at a time, and for a fleet's in order.
func (c *Console) scan(ctx context.Context, fleet string, filterOf func(fleet string) string, each func(bus.Stored, bus.LedgerEntry)) error {
	var turn sync.Mutex
	return c.scanAll(ctx, c.served(fleet), func(fleet string) bus.Reader {
		var last uint64
		return bus.Reader{Stream: bus.LedgerStream.Of(fleet), Filter: filterOf(fleet), Each: func(m bus.Stored) {
			e, err := bus.Decode[bus.LedgerEntry](m.Data)
			if err != nil || m.Seq <= last {
				return
			}
			last = m.Seq
			turn.Lock()
			defer turn.Unlock()
			each(m, e)
		}}
	})
}

func allJobs(fleet string) string { return bus.AllLedger(fleet, bus.JobEntry) }

// Jobs returns the jobs of one fleet or of all, newest first, and without their verdicts.
func (c *Console) Jobs(ctx context.Context, q caapi.Query) (page caapi.Page[Job], err error) {
	if err := c.checkFleet(q.Fleet); err != nil {
		return page, err
	}
	if q.Limit < 1 {
		return page, newMistake("pass --limit 1 or more", "a limit of %d shows nothing", q.Limit)
	}
	// A cursor is the time at which a job was stored.
	before, err := strconv.ParseInt(cmp.Or(q.Cursor, fmt.Sprint(math.MaxInt64)), 10, 64)
	if err != nil {
		return page, newMistake("pass the last page's next", "%.40q is no cursor of this list", q.Cursor)
	}
	var times []int64
	hasMore := false
	err = c.scan(ctx, q.Fleet, allJobs, func(m bus.Stored, e bus.LedgerEntry) {
		if m.Time.UnixNano() >= before {
			return
		}
		i, _ := slices.BinarySearch(times, m.Time.UnixNano())
		page.Items, times = slices.Insert(page.Items, i, jobOf(m, e)), slices.Insert(times, i, m.Time.UnixNano())
		if len(times) > q.Limit {
			page.Items, times, hasMore = page.Items[1:], times[1:], true
		}
	})
	if hasMore {
		page.Next = fmt.Sprint(times[0])
	}
	slices.Reverse(page.Items)
	return page, err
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
var finality = []message.Verdict{message.Expired, message.Cancelled, message.Unknown, message.Delivered, message.Returned}

func (h *history) add(m bus.Stored, e bus.LedgerEntry) {
	switch bus.LedgerKind(bus.Part(m.Subject, 3)) {
	case bus.JobEntry:
		if e.Job != nil && e.Target != nil {
			// A batch is one jid that is published in parts. It lasts from the first to the end of the last.
			job := jobOf(m, e)
			job.Issued, job.Cancelled = cmp.Or(h.Issued, job.Issued), h.Cancelled
			h.Job, h.copies, h.fleets[job.Fleet] = job, append(h.copies, e), true
		}
	case bus.RefusalEntry:
		for i, listed := range h.copies {
			h.copies[i].Unsent = listed.Unsent || e.Job != nil && *listed.Job == *e.Job
		}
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

func (c *Console) history(ctx context.Context, fleet, jid string) (*history, error) {
	h := &history{fleets: map[string]bool{}, receipts: map[string]message.Receipt{}, managers: map[string]string{}}
	err := c.checkFleet(fleet)
	if err == nil && jid != "" && len(jid) <= 255 {
		err = c.scan(ctx, fleet, func(fleet string) string { return bus.Ledger(fleet, "*", jid) }, h.add)
	}
	switch {
	case err != nil:
		return nil, err
	case len(h.fleets) == 0:
		return nil, newMistake("see `saltgate jobs`; a job is there once its bridge has queued it", "%w %.64q", ErrNoJob, jid)
	case len(h.fleets) > 1:
		return nil, newMistake("add --fleet", "the fleets %q each have a job %.64q", slices.Sorted(maps.Keys(h.fleets)), jid)
	case fleet == "": // again, without what another fleet's minions say of this jid
		return c.history(ctx, h.Fleet, jid)
	}
	return h, nil
}

// Job returns one job with a verdict for each minion that it was for.
func (c *Console) Job(ctx context.Context, fleet, jid string) (Job, error) {
	h, err := c.history(ctx, fleet, jid)
	if err != nil {
		return Job{}, err
	}
	job := c.judge(h)
	// Only the verdict of a minion that has said nothing depends on its presence.
	if !slices.ContainsFunc(job.Minions, func(v Verdict) bool { return h.receipts[v.ID].Verdict == "" && v.Verdict != message.Waiting }) {
		return job, nil
	}
	if err := c.readPresence(ctx, h.Fleet); err != nil {
		return Job{}, err
	}
	return c.judge(h), nil
}

func (c *Console) judge(h *history) Job {
	job := h.Job
	for _, m := range c.roster.Select(identity.Name{Role: identity.Minion, Fleet: h.Fleet}) {
		id := m.Name.ID
		targeted := h.expected[id]
		if h.expected == nil && m.Enrolled.Before(h.Issued) && (m.State == record.Active || m.Changed.After(h.Issued)) {
			targeted = slices.ContainsFunc(h.copies, func(e bus.LedgerEntry) bool { return e.Target.Matches(id, target.KeyOf(id)) })
		}
		// A job by grain is handed to every minion, and most ignore it.
		if targeted || h.receipts[id].Verdict == message.Returned {
			job.Minions = append(job.Minions, c.verdict(h, id, cmp.Or(m.Parent, id)))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(h.managers)) {
		job.Minions = append(job.Minions, c.verdict(h, id, h.managers[id]))
	}
	return job
}

// verdict returns that of id, whose jobs go through the shim of the minion host.
func (c *Console) verdict(h *history, id, host string) Verdict {
	own, hosts := h.receipts[id], h.receipts[host]
	switch {
	case own.Verdict != "":
		return Verdict{ID: id, Verdict: own.Verdict, Retcode: own.Retcode}
	case hosts.Verdict == message.Returned:
		return Verdict{ID: id, Verdict: message.Delivered}
	case hosts.Verdict != "":
		return Verdict{ID: id, Verdict: hosts.Verdict}
	}
	return Verdict{ID: id, Verdict: h.silence(c.presence.Of(identity.NewName(identity.Minion, h.Fleet, host)), time.Now())}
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
func (c *Console) Cancel(ctx context.Context, fleet, jid string) (string, error) {
	h, err := c.history(ctx, fleet, jid)
	if err != nil {
		return "", err
	}
	if time.Now().After(h.Expires) {
		return "", newMistake("to stop it where it runs, use saltutil.kill_job", "job %.64q has expired, so it waits for nobody", jid)
	}
	for _, e := range h.copies {
		if err := c.conn.StoreUntil(ctx, bus.Jobs(h.Fleet), bus.Encode(bus.JobMessage{Cancel: e.Job}), e.Expires); err != nil {
			return "", err
		}
	}
	return h.Fleet, c.conn.Store(ctx, bus.Ledger(h.Fleet, bus.CancelEntry, jid), bus.Encode(bus.LedgerEntry{}))
}
