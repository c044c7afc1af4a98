package loadgen

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	// patience is how long a stage may make no progress.
	patience    = 30 * time.Second
	masterWait  = 3 * time.Second
	removalTime = 10 * time.Minute
)

// Trial is one run of `saltgate bench`.
type Trial struct {
	CA      caapi.Client
	Trust   *identity.Trust
	Fleet   string
	URLs    []string // in place of the fleet's
	Dialer  tunnel.Dialer
	Minions int
	Rate    float64 // of new connections, and of requests, a second
	Hold    time.Duration
	Log     *slog.Logger
	// Progress shows a stage until stop is called.
	Progress func(stage string, total int, done func() int) (stop func())
}

// Outcome is what a Trial measured.
type Outcome struct {
	Minions  int               `json:"minions"`
	Stages   []Stage           `json:"stages"`
	Jobs     int64             `json:"jobs_received"`
	Counters map[string]uint64 `json:"counters"`
}

// Stage is one thing that each minion did.
type Stage struct {
	Name    string  `json:"name"`
	Done    int     `json:"done"`
	Seconds float64 `json:"seconds"`
	Median  float64 `json:"median_ms,omitempty"`
	P99     float64 `json:"p99_ms,omitempty"`
}

// Run enrols, connects, asks and holds, and takes the minions off the roster
// again however it ends.
func (t Trial) Run(ctx context.Context) (o Outcome, err error) {
	o = Outcome{Minions: t.Minions, Counters: map[string]uint64{}}
	var creds []*identity.Credential
	err = t.count(&o, "enrol", t.Minions, func(done func()) (err error) {
		creds, err = Enrol(ctx, IssuerAt(t.CA), t.Trust, t.Fleet, 0, t.Minions, done)
		return err
	})
	if err == nil {
		c := New(t.URLs, t.Dialer, Ping, t.Log)
		err = t.load(ctx, &o, c, creds)
		o.Jobs, o.Counters = c.Jobs.Load(), c.Tally.Counts()
		c.Close()
	}
	removing, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTime)
	defer cancel()
	return o, errors.Join(err, t.count(&o, "remove", len(creds), func(done func()) error {
		return fault.WithHint(Remove(removing, t.CA, creds, done), "the CA removes the rest within an hour")
	}))
}

func (t Trial) count(o *Outcome, name string, total int, run func(done func()) error) error {
	var done atomic.Int64
	began, stop := time.Now(), t.Progress(name, total, func() int { return int(done.Load()) })
	err := run(func() { done.Add(1) })
	stop()
	o.Stages = append(o.Stages, Stage{Name: name, Done: int(done.Load()), Seconds: time.Since(began).Seconds()})
	return err
}

func (t Trial) load(ctx context.Context, o *Outcome, c *Generator, creds []*identity.Credential) error {
	err := t.pace(ctx, o, "connect", func(ctx context.Context, i int) error {
		m := c.Add(creds[i])
		for m.ConnectedSince().IsZero() {
			retry.Sleep(ctx, 5*time.Millisecond)
			if ctx.Err() != nil {
				return fault.New("see the log above, and `saltgate doctor`", "%s did not connect within %s", m.ID(), patience)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	minions := c.Minions()
	began := time.Now()
	retry.Until(ctx, 10*time.Millisecond, func() bool { return minions[0].HasMaster() || time.Since(began) >= masterWait })
	ask := func(ctx context.Context, i int) error {
		_, err := minions[i].Ask(ctx, salt.Map{{Key: "cmd", Value: salt.Str("_file_envs")}})
		return fault.WithHint(err, "see `saltgate doctor`, or lower --rate")
	}
	if !minions[0].HasMaster() {
		t.Log.Warn("no requests are made, as the fleet has no master", "fleet", t.Fleet, "hint", "start a bridge with a token of that fleet")
	} else if err := t.pace(ctx, o, "request", ask); err != nil {
		return err
	}
	if t.Hold == 0 {
		return nil
	}
	began = time.Now()
	stop := t.Progress("hold", int(t.Hold.Seconds()), func() int { return int(time.Since(began).Seconds()) })
	retry.Sleep(ctx, t.Hold) // a signal only ends it early
	stop()
	o.Stages = append(o.Stages, Stage{Name: "hold", Done: c.Connected(time.Time{}) - c.Connected(began), Seconds: time.Since(began).Seconds()})
	return nil
}

// pace starts do for each minion at the rate, and notes how long each took.
func (t Trial) pace(ctx context.Context, o *Outcome, name string, do func(context.Context, int) error) error {
	var took []time.Duration
	err := t.count(o, name, t.Minions, func(done func()) (failure error) {
		var mu sync.Mutex
		var all sync.WaitGroup
		limit := rate.NewLimiter(rate.Limit(t.Rate), 1+int(t.Rate/100))
		for i := range t.Minions {
			if err := limit.Wait(ctx); err != nil {
				break
			}
			all.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, patience)
				defer cancel()
				began := time.Now()
				err := do(ctx, i)
				mu.Lock()
				defer mu.Unlock()
				failure = cmp.Or(failure, err)
				if err == nil {
					took = append(took, time.Since(began))
					done()
				}
			})
		}
		all.Wait()
		return cmp.Or(ctx.Err(), failure)
	})
	slices.Sort(took)
	if len(took) > 0 {
		stage := &o.Stages[len(o.Stages)-1]
		stage.Median, stage.P99 = took[len(took)/2].Seconds()*1000, took[len(took)*99/100].Seconds()*1000
	}
	return err
}
