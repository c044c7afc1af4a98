package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/retry"
)

// regionOutage outlasts the time for which a return waits for its own master.
const regionOutage = 27 * time.Second

// victim is a process, and the name under which the checker knows it, if any.
type victim struct {
	*lab.Process
	name string
}

func (w *world) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(w.seed, stream)) }

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// storm publishes the jobs while one fault follows another.
func (w *world) storm() {
	var beside sync.WaitGroup
	defer beside.Wait()
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	for i, m := range w.Minions[:w.sleepers] {
		beside.Go(func() {
			w.out([]syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}[i%2], w.expiry*3/2, victim{m.Shim, m.ID})
		})
	}
	beside.Go(func() { w.publishAll(ctx) })
	r := w.random(1)
	for round := range w.rounds {
		deck := w.faults(r)
		if round == 1 { // long enough for silence and a hang to be noticed
			deck = append(
				deck,
				card{
					"freeze gateway for 50 s",
					func(time.Duration) { w.out(syscall.SIGSTOP, 50*time.Second, victim{pick(r, w.Gateways).Process, ""}) },
				},
				card{"freeze master for 40 s", func(time.Duration) {
					m := pick(r, w.Masters)
					w.out(syscall.SIGSTOP, 40*time.Second, victim{m.Daemon, m.ID})
				}},
			)
		}
		r.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, f := range deck {
			w.struck[f.name]++
			f.strike(w.longest/4 + time.Duration(r.Int64N(int64(w.longest*3/4))))
			retry.Sleep(ctx, w.longest/4)
		}
	}
	beside.Wait()
}

// out kills, stops or freezes the victims for a while.
func (w *world) out(sig syscall.Signal, length time.Duration, victims ...victim) {
	from := time.Now()
	for _, v := range victims {
		v.Signal(sig)
		if sig != syscall.SIGSTOP {
			v.Wait()
		}
	}
	retry.Sleep(w.ctx, length)
	for _, v := range victims {
		if sig != syscall.SIGSTOP {
			v.Start()
		} else {
			v.Signal(syscall.SIGCONT)
		}
		w.note(func(r *record) { r.faults = append(r.faults, fault{v.name, sig == syscall.SIGKILL, from, time.Now()}) })
	}
}

type card struct {
	name   string
	strike func(time.Duration)
}

func (w *world) faults(r *rand.Rand) (deck []card) {
	shims := func() (some []victim) {
		awake := w.Minions[w.sleepers:]
		for _, i := range r.Perm(len(awake))[:min(len(awake)/2, 40)] {
			some = append(some, victim{awake[i].Shim, awake[i].ID})
		}
		return some
	}
	for _, kind := range []struct {
		name    string
		victims func() []victim
	}{
		{"gateway", func() []victim { return []victim{{pick(r, w.Gateways).Process, ""}} }},
		{"bridge", func() []victim { m := pick(r, w.Masters); return []victim{{m.Bridge, m.ID}} }},
		{"master", func() []victim { m := pick(r, w.Masters); return []victim{{m.Daemon, m.ID}} }},
		{"NATS node", func() []victim { w.awaitNATS(); return []victim{{pick(r, w.nodes).Process, anyNode}} }},
		{"shims", shims},
	} {
		deck = append(deck,
			card{"kill " + kind.name, func(d time.Duration) { w.out(syscall.SIGKILL, d, kind.victims()...) }},
			card{"freeze " + kind.name, func(d time.Duration) { w.out(syscall.SIGSTOP, d, kind.victims()...) }})
	}
	return append(deck,
		card{"kill ca", func(d time.Duration) { w.out(syscall.SIGKILL, d, victim{w.Centre, ""}) }},
		card{"reload balancer", func(time.Duration) { pick(r, w.regions).balancer.Reload() }},
		card{"roll gateway", func(time.Duration) { g := pick(r, w.Gateways); g.Stop(); g.Start() }},
		card{"roll bridge", func(time.Duration) { m := pick(r, w.Masters); w.out(syscall.SIGTERM, 0, victim{m.Bridge, m.ID}) }},
		card{"take out region", func(time.Duration) { w.awaitNATS(); w.out(syscall.SIGKILL, regionOutage, pick(r, w.regions).all()...) }},
		card{"kill shims with full outboxes", func(d time.Duration) {
			var masters []victim
			for _, m := range w.Masters {
				masters = append(masters, victim{m.Daemon, m.ID})
			}
			var down sync.WaitGroup
			down.Go(func() { w.out(syscall.SIGKILL, d+2*time.Second, masters...) })
			retry.Sleep(w.ctx, 2*time.Second) // running jobs finish meanwhile
			w.out(syscall.SIGKILL, d/2, shims()...)
			down.Wait()
		}})
}

func (r *region) all() []victim {
	all := []victim{{r.balancer.Process, ""}, {r.node.Process, anyNode}}
	for _, g := range r.gateways {
		all = append(all, victim{g.Process, ""})
	}
	for _, m := range r.masters {
		all = append(all, victim{m.Daemon, m.ID}, victim{m.Bridge, m.ID})
	}
	return all
}

func (w *world) publishAll(ctx context.Context) {
	var commands sync.WaitGroup
	defer commands.Wait()
	r, running := w.random(2), make(chan struct{}, 32)
	for range w.jobs {
		args, targets := w.target(r)
		args, first := append(args, "test.sleep", fmt.Sprint(r.IntN(4))), r.IntN(len(w.Masters))
		running <- struct{}{}
		commands.Go(func() {
			defer func() { <-running }()
			// As a person would, try another master if this one gives no jid.
			for i := first; ctx.Err() == nil; i++ {
				m := w.Masters[i%len(w.Masters)]
				if _, jid, _ := strings.Cut(m.Try("salt", append([]string{"--async"}, args...)...).Out, "job ID: "); len(jid) == 20 {
					j := job{jid: jid, master: m.ID, targets: targets, published: time.Now(), expires: time.Now().Add(w.expiry)}
					w.note(func(r *record) { r.jobs = append(r.jobs, j) })
					return
				}
				retry.Sleep(ctx, 50*time.Millisecond)
			}
		})
		retry.Sleep(ctx, w.jobEvery)
		if ctx.Err() != nil {
			return
		}
	}
}

// target is mostly a short list, sometimes a tenth of the fleet, and rarely all.
func (w *world) target(r *rand.Rand) (args, ids []string) {
	n := r.IntN(100)
	if n >= 9 {
		for _, i := range r.Perm(w.minions)[:1+r.IntN(5)] {
			ids = append(ids, w.Minions[i].ID)
		}
		return []string{"-L", strings.Join(ids, ",")}, ids
	}
	suffix := ""
	if n > 0 {
		suffix = fmt.Sprint(r.IntN(10))
	}
	for _, m := range w.Minions {
		ids = append(ids, m.ID)
	}
	return []string{"*" + suffix}, slices.DeleteFunc(ids, func(id string) bool { return !strings.HasSuffix(id, suffix) })
}
