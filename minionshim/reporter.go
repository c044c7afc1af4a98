package minionshim

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"encoding/json"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/minionshim/internal/jobs"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/state"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// lastsFor is how long a trouble must last to be logged. One that is over sooner is part of some start or restart.
const lastsFor = 10 * time.Second

// statusReporter works out the status of a running shim.
type statusReporter struct {
	*host
	minion *local.Server
	queue  *jobs.Queue
	outbox *outbox.Outbox
	client *uplink.Client
}

// status also returns the problem that the status describes.
func (r *statusReporter) status(ctx context.Context) (Status, error) {
	held := r.outbox.Size()
	status := Status{
		Running: true, MinionConnected: r.minion.Runs(), Bridges: []string{}, WaitingJobs: r.queue.Size(), Counters: r.tally.Counts(),
		OutboxMessages: held.Waiting, OutboxSetAside: held.SetAside, OutboxBytes: held.Bytes,
		ClockSkew: r.view.Clock.Skew().Seconds(),
		Version:   r.Software, Program: r.Program, ReachedBridge: r.client.HasReachedBridge(), MasterHeard: r.client.HasReachedMaster(),
	}
	now := r.view.State()
	if now.Link != nil {
		status.Connected = true
		status.URL = now.Link.URL
		status.Gateway = now.Link.Gateway.ID
		status.Mode = now.Link.Mode()
		status.Since = now.Link.Since
	}
	for _, bridge := range now.Bridges {
		if bridge.Ready {
			status.Bridges = append(status.Bridges, bridge.ID)
		}
	}
	problem := now.Problem
	_, knowsTime := r.view.Clock.Vouched()
	switch {
	case problem != nil || !status.Connected:
	case !status.MinionConnected:
		problem = r.whyNoMinion(ctx)
	case !knowsTime && status.ClockSkew != 0:
		problem = fault.Clock.New("start `ca`, or "+uplink.ClockHint, "%s, and nobody has vouched for the time yet", r.describeSkew())
	case !knowsTime:
		problem = fault.Clock.New(uplink.CentreHint, "nobody has vouched for the time yet")
	}
	if shown := cmp.Or(problem, r.wrongClock()); shown != nil {
		status.Problem = shown.Error()
		status.Hint = fault.Hint(shown)
		status.Cause = fault.CauseOf(shown)
	}
	return status, problem
}

func (r *statusReporter) whyNoMinion(ctx context.Context) error {
	if r.settings.Adoption.OnTrial() { // a trial changes the files itself
		return errMinionStopped
	}
	return cmp.Or(r.misdirected(ctx), errMinionStopped)
}

// Run keeps the status in a file, so the shim needs no third port.
func (r *statusReporter) Run(ctx context.Context) {
	var written string
	var troubles troubleLog
	var wasSkewed bool
	var way []byte
	var sealedUnder *ecdsa.PrivateKey
	for ctx.Err() == nil {
		view, listeners := r.view.Changed(), r.minion.Changed()
		status, problem := r.status(ctx)
		if status.Connected { // every failure to connect is logged as it happens
			troubles.watch(r.Log, problem)
		}
		if status.ClockSkew != 0 && !wasSkewed {
			r.Log.Warn("the clock is wrong", fault.Attr(r.wrongClock()))
		}
		wasSkewed = status.ClockSkew != 0
		if key := r.identity.Current().Key; sealedUnder == nil || !key.Equal(sealedUnder) {
			way, sealedUnder = r.sealWay(key), key
		}
		stored := joinedStatus{storedStatus{statedir.Current, status}, way}
		if text, _ := json.Marshal(stored); string(text) != written {
			if err := statedir.WriteJSON(filepath.Join(r.Dir, state.StatusFile), stored); err == nil {
				written = string(text)
			}
			retry.Sleep(ctx, 100*time.Millisecond)
		}
		select {
		case <-view:
		case <-listeners:
		case <-time.After(retry.UntilBeat()):
		case <-ctx.Done():
		}
	}
}

// troubleLog logs a trouble once it has lasted, and then its end.
type troubleLog struct {
	cause  fault.Cause
	since  time.Time
	logged fault.Cause
}

func (l *troubleLog) watch(log *slog.Logger, trouble error) {
	if cause := fault.CauseOf(trouble); cause != l.cause {
		l.cause, l.since = cause, time.Now()
	}
	switch {
	case l.cause == l.logged:
		return
	case trouble == nil:
		log.Info("the minion can be commanded again")
	case time.Since(l.since) >= lastsFor:
		log.Warn("the minion cannot be commanded", fault.Attr(trouble))
	default:
		return
	}
	l.logged = l.cause
}

// measure offers the status as metrics, and returns what counts a job's verdict.
func (r *statusReporter) measure(ctx context.Context) func(message.Verdict) {
	part := r.Metrics.Part("shim")
	part.Basics(func() bool {
		status, problem := r.status(ctx)
		return status.Connected && problem == nil
	}, r.identity.Current, r.tally)
	gauge := func(name, help string, read func(Status) float64) {
		part.Gauge(name, help, func() float64 {
			status, _ := r.status(ctx)
			return read(status)
		})
	}
	gauge("connected", "1 if it has a connection to a gateway.", func(s Status) float64 { return metrics.Bool(s.Connected) })
	gauge("minion_connected", "1 if salt-minion listens for jobs.", func(s Status) float64 { return metrics.Bool(s.MinionConnected) })
	gauge("clock_skew_seconds", "How far the host's clock is ahead; 0 within 20 s.", func(s Status) float64 { return s.ClockSkew })
	gauge("jobs_waiting", "Jobs that the minion has yet to be given.", func(s Status) float64 { return float64(s.WaitingJobs) })
	gauge("outbox_messages", "Returns and events that no master has taken yet.", func(s Status) float64 { return float64(s.OutboxMessages) })
	gauge("outbox_set_aside", "Returns and events that wait for an operator.", func(s Status) float64 { return float64(s.OutboxSetAside) })
	gauge("outbox_bytes", "The size of the outbox.", func(s Status) float64 { return float64(s.OutboxBytes) })
	return metrics.Counters(part, "jobs_total", "Jobs, by what became of them.", "verdict",
		message.Delivered, message.Expired, message.Cancelled)
}
