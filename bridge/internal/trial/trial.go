// Package trial runs a doctor's job: it has the master publish one, and times it on its way out and back.
//
// NATS gives a Runner the CA's requests, and the bridge's components tell it of each job and return that they pass on.
package trial

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// The job is always this one, so whoever reads the master's jobs or events can tell it.
const (
	Function = "test.echo"
	Mark     = "saltgate doctor"
)

const maxAtOnce = 8

// Config is what a Runner needs.
type Config struct {
	Self   identity.Source
	Boot   string
	Conn   *bus.Conn
	Master *master.Client
	Tally  *tally.Tally
}

// Runner is safe for concurrent use.
type Runner struct {
	Config

	asked   chan []byte
	taken   map[string]time.Time // by nonce, while a replay would pass as fresh; Run's own
	changed wake.Signal

	mu   sync.Mutex
	open map[string]*run // by jid
}

type run struct {
	began  time.Time
	result bus.TrialResult
}

// NewRunner returns one that must be run.
func NewRunner(config Config) *Runner {
	return &Runner{Config: config, asked: make(chan []byte, maxAtOnce), taken: map[string]time.Time{}, open: map[string]*run{}}
}

// Take takes one request from NATS. If too many wait, the doctor says that this bridge has not answered.
func (r *Runner) Take(m *nats.Msg) {
	select {
	case r.asked <- m.Data:
	default:
	}
}

// Run answers until ctx ends.
func (r *Runner) Run(ctx context.Context) {
	var trials errgroup.Group
	trials.SetLimit(maxAtOnce)
	defer trials.Wait() //nolint:errcheck // the doctor says so if no answer comes
	for {
		select {
		case data := <-r.asked:
			trial, err := r.admit(data)
			r.Tally.NoteError(ctx, "doctor's job refused", err)
			if err == nil && slices.Contains(trial.Boots, r.Boot) {
				trials.Go(func() error { return r.answer(ctx, trial) })
			}
		case <-ctx.Done():
			return
		}
	}
}

// admit takes each of the CA's requests once, and no other.
func (r *Runner) admit(data []byte) (bus.Trial, error) {
	const hint = "unless a clock is wrong, somebody is writing to NATS who should not"
	self := r.Self()
	trial, err := bus.OpenTrial(self.Trust, self.Name.Fleet, data)
	if err != nil {
		return trial, fault.WithHint(err, hint)
	}
	isStale := func(_ string, made time.Time) bool { return time.Since(made).Abs() > identity.Backdate }
	maps.DeleteFunc(r.taken, isStale)
	if _, isRepeat := r.taken[trial.Nonce]; isRepeat || isStale(trial.Nonce, trial.Made) {
		return trial, fault.New(hint, "the request of %s is old, or has come before", fault.Time(trial.Made))
	}
	r.taken[trial.Nonce] = trial.Made
	return trial, nil
}

func (r *Runner) answer(ctx context.Context, trial bus.Trial) error {
	ctx, cancel := context.WithTimeout(ctx, bus.TrialTime)
	defer cancel()
	self := r.Self()
	jid := r.begin(trial)
	err := r.Master.Publish(ctx, jid, trial.Minions, Function, salt.Str(Mark))
	if err == nil {
		_ = r.changed.Until(ctx, func() bool { return r.hasEnded(jid) }) // the result says how far it has come
	} else {
		r.Refused(jid, err)
	}
	data, err := r.end(jid).Sign(self.Key)
	if err != nil {
		return err
	}
	return r.Conn.Publish(bus.Vouches(self.Name.Fleet, trial.Nonce), data)
}

// begin chooses the jid, as the job may be on its way before the master has answered.
func (r *Runner) begin(trial bus.Trial) (jid string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for jid == "" || r.open[jid] != nil {
		jid = salt.JID(time.Now())
	}
	result := bus.TrialResult{Nonce: trial.Nonce, Bridge: r.Self().Name.ID, JID: jid}
	for _, id := range trial.Minions {
		result.Minions = append(result.Minions, bus.TriedMinion{ID: id})
	}
	r.open[jid] = &run{time.Now(), result}
	return jid
}

func (r *Runner) hasEnded(jid string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	result := r.open[jid].result
	isAwaited := func(m bus.TriedMinion) bool { return m.Shown == 0 }
	return result.Refusal != nil || result.Queued != 0 && !slices.ContainsFunc(result.Minions, isAwaited)
}

func (r *Runner) end(jid string) bus.TrialResult {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.open, jid)
	return r.open[jid].result
}

// note does nothing for a job that is no trial.
func (r *Runner) note(jid string, change func(result *bus.TrialResult, now time.Duration)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if open := r.open[jid]; open != nil {
		change(&open.result, time.Since(open.began))
		r.changed.Fire()
	}
}

func (r *Runner) noteMinion(jid, id string, change func(minion *bus.TriedMinion, now time.Duration)) {
	r.note(jid, func(result *bus.TrialResult, now time.Duration) {
		if at := slices.IndexFunc(result.Minions, func(m bus.TriedMinion) bool { return m.ID == id }); at >= 0 {
			change(&result.Minions[at], now)
		}
	})
}

// Heard is told of each job that the master sends out.
func (r *Runner) Heard(jid string) {
	r.note(jid, func(result *bus.TrialResult, now time.Duration) { result.Heard = now })
}

// Queued is told of each job that NATS has stored.
func (r *Runner) Queued(jid string) {
	r.note(jid, func(result *bus.TrialResult, now time.Duration) { result.Queued = now })
}

// Refused is told of each job that goes no further.
func (r *Runner) Refused(jid string, why error) {
	r.note(jid, func(result *bus.TrialResult, now time.Duration) {
		result.Refusal, result.Refused = wire.ReasonOf(why), now
	})
}

// Answered is told of each return that comes to the bridge.
func (r *Runner) Answered(jid, id string) {
	r.noteMinion(jid, id, func(minion *bus.TriedMinion, now time.Duration) { minion.Answered = cmp.Or(minion.Answered, now) })
}

// TakeEvent is told of each event that the master has first.
func (r *Runner) TakeEvent(event salt.Event) {
	rest, isOfJob := strings.CutPrefix(event.Tag, "salt/job/")
	jid, id, isReturn := strings.Cut(rest, "/ret/")
	if !isOfJob || !isReturn {
		return
	}
	r.noteMinion(jid, id, func(minion *bus.TriedMinion, now time.Duration) {
		minion.Shown = now
		minion.Retcode, _ = event.Data.Get("retcode").Int()
	})
}
