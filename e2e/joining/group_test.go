package joining

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/cloud"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/metadata"
	"github.com/saltgate/saltgate/minionshim"
)

// group is an Auto Scaling group of simulated instances. Each has the real
// shim, in this process, and a simulated minion.
type group struct {
	*site
	members []*member
	began   time.Time
	joined  atomic.Int64
	whole   chan struct{} // closed once all have joined
	booting chan struct{}
	failure atomic.Pointer[error]
}

type member struct {
	minion
	instance *cloud.Instance
	powerOff context.CancelFunc
	ending   atomic.Bool
}

func (s *site) newGroup(size int) *group {
	pem, err := sharedKey()
	s.Check(err)
	key, err := salt.ParsePrivateKey(pem)
	s.Check(err)
	g, as := &group{site: s, whole: make(chan struct{}), booting: make(chan struct{}, 16)}, salt.NewMinion(key, salt.Algos{})
	for range size {
		i := s.web()
		g.members = append(g.members, &member{minion: minion{Minion: s.host(idOf(i)), as: as}, instance: i})
	}
	return g
}

// announce sends a notice of each instance twice, in any shape and order.
func (g *group) announce(notice func(*cloud.Instance) cloud.Notice, members []*member) {
	random := rand.New(rand.NewPCG(1, uint64(len(members))))
	var bodies []string
	for _, m := range slices.Concat(members, members) {
		bodies = append(bodies, shapes[random.IntN(len(shapes))](notice(m.instance)))
	}
	random.Shuffle(len(bodies), func(i, j int) { bodies[i], bodies[j] = bodies[j], bodies[i] })
	g.aws.Queue.Send(bodies...)
}

// launch boots all at once, so that many are ahead of their notices.
func (g *group) launch(ctx context.Context) {
	var running sync.WaitGroup
	g.Cleanup(running.Wait) // ctx ends first
	g.began = time.Now()
	for _, m := range g.members {
		var on context.Context
		on, m.powerOff = context.WithCancel(ctx)
		running.Go(func() {
			if err := g.boot(on, m); on.Err() == nil && !m.ending.Load() {
				g.failure.CompareAndSwap(nil, new(fmt.Errorf("%s stopped: %w", m.ID, err)))
			}
		})
	}
	g.announce(launch, g.members)
}

func (g *group) boot(ctx context.Context, m *member) error {
	quiet := slog.New(slog.DiscardHandler)
	if _, err := minionshim.Join(ctx, minionshim.JoinConfig{
		SaltPython: m.Salt.Python(),
		Dir:        m.ShimDir, MinionConfig: m.Dir, Listen: netip.MustParseAddrPort(fmt.Sprint("127.0.0.1:", m.Port)), URLs: []string{g.URL},
		Root: g.root, Proof: enrol.Document(metadata.Service(m.instance.MetadataURL)), Wait: enrol.ProofWait, Log: quiet,
	}); err != nil {
		return err
	}
	if g.joined.Add(1) == int64(len(g.members)) {
		close(g.whole)
	}
	// Real hosts start their programs on cores of their own. These share the centre's, so they
	// wait for the last enrolment and take turns. The master then gets all in one burst.
	select {
	case <-g.whole:
	case <-ctx.Done():
		return nil
	}
	g.booting <- struct{}{}
	programs, ctx := errgroup.WithContext(ctx)
	programs.Go(func() error {
		return minionshim.Run(ctx, minionshim.Config{Dir: m.ShimDir, OutboxSize: minionshim.DefaultOutboxSize, Log: quiet})
	})
	programs.Go(func() error {
		err := m.signIn(ctx)
		<-g.booting
		if err != nil {
			return err
		}
		return m.run(ctx)
	})
	return programs.Wait()
}

// await gives up only when count stands still, and returns the time since the launch.
func (g *group) await(what string, want int, count func() int) time.Duration {
	g.Helper()
	for last := 0; last < want; {
		g.Until(what, func() error {
			if err := g.failure.Load(); err != nil {
				g.Fatalf("%v", *err)
			}
			before := last
			last = count()
			if last <= before {
				return fmt.Errorf("%d of %d", last, want)
			}
			return nil
		})
		time.Sleep(time.Duration(want) * time.Millisecond / 5) // counting must not load the machine
	}
	return time.Since(g.began)
}

// tally counts, by minion, the events whose tag starts with prefix and that fit.
func (g *group) tally(prefix string, fits func(salt.Map) bool) map[string]int {
	counts := map[string]int{}
	for _, data := range g.fired(prefix) {
		if fits == nil || fits(data) {
			counts[data.Get("id").Text()]++
		}
	}
	return counts
}

// awaitEach waits until tally has each of members.
func (g *group) awaitEach(what string, members []*member, tally func() map[string]int) time.Duration {
	g.Helper()
	return g.await(what, len(members), func() (n int) {
		counts := tally()
		for _, m := range members {
			n += min(counts[m.ID], 1)
		}
		return n
	})
}

func (g *group) wantOnce(what string, members []*member, counts map[string]int) {
	g.Helper()
	for _, m := range members {
		if counts[m.ID] != 1 {
			g.Fatalf("%s has %d %s, want one", m.ID, counts[m.ID], what)
		}
	}
}

func (g *group) starts() map[string]int { return g.tally("salt/minion/", nil) }

func (g *group) returnsOf(fun string) map[string]int {
	return g.tally("salt/job/", func(data salt.Map) bool { return data.Get("fun").Text() == fun && data.Get("return") != nil })
}

// scaleOut returns the times by which all had enrolled, and the master had all start events.
func (g *group) scaleOut(ctx context.Context) (enrolled, started time.Duration) {
	g.Helper()
	g.launch(ctx)
	enrolled = g.await("all have enrolled", len(g.members), func() int { return int(g.joined.Load()) })
	g.Logf("%d enrolled after %s", len(g.members), enrolled)
	g.Logf("the last pillar came after %s", g.await("all have their pillar", len(g.members), func() (n int) {
		for _, m := range g.members {
			n += int(m.pillars.Load())
		}
		return n
	}))
	started = g.awaitEach("all have started", g.members, g.starts)
	g.Logf("the last start event came after %s", started)
	return enrolled, started
}

// scaleIn terminates half while jobs run, and returns how long their removal took.
func (g *group) scaleIn() time.Duration {
	g.Helper()
	master, leavers, stayers := g.Masters[0], g.members[:len(g.members)/2], g.members[len(g.members)/2:]
	// The bridge signs in for the job key at the first job, under any id.
	first := master.Async(stayers[0].ID, "test.ping")
	g.awaitEach("a first job returns", stayers[:1], func() map[string]int { return g.tally("salt/job/"+first+"/ret/", nil) })
	signIns, began := g.tally("salt/auth", nil), time.Since(g.began)
	var jids []string
	ping := func() { jids = append(jids, master.Async("*", "test.ping")) }
	for _, m := range leavers {
		m.ending.Store(true)
	}
	ping()
	g.announce(terminate, leavers)
	ping()
	took := g.awaitEach("all are removed", leavers, func() map[string]int {
		return g.tally("saltgate/minion/", func(data salt.Map) bool { return data.Get("reason") != nil })
	}) - began
	ping()
	for _, m := range leavers {
		m.powerOff()
		g.awaitFile(master.KeyFile(m.ID), false)
	}
	for _, jid := range jids {
		returns := func() map[string]int { return g.tally("salt/job/"+jid+"/ret/", nil) }
		g.awaitEach("the others answer "+jid, stayers, returns)
		g.wantOnce("returns of "+jid, stayers, returns())
	}
	g.Until("the caches of those that were removed are gone", func() error {
		left := slices.IndexFunc(leavers, func(m *member) bool {
			_, err := os.Stat(filepath.Join(master.Dir, "cache", "minions", m.ID, "data.p"))
			return err == nil
		})
		return lab.Unless(left < 0, "that of number %d is there", left)
	})
	after := g.tally("salt/auth", nil)
	for _, m := range stayers {
		const withTheProbe = 2
		if m.signIns.Load() != withTheProbe || signIns[m.ID] == 0 || after[m.ID] != signIns[m.ID] {
			g.Fatalf("%s signed in %d times, and its sign-ins at the master went from %d to %d", m.ID, m.signIns.Load(), signIns[m.ID], after[m.ID])
		}
	}
	return took
}

// wantAllOnce comes last, so that a repeat has had time to show.
func (g *group) wantAllOnce() {
	g.Helper()
	if n := len(g.roster("--all", "--role", "minion")); n != len(g.members) {
		g.Errorf("the roster has %d minions, want %d", n, len(g.members))
	}
	g.wantOnce("start events", g.members, g.starts())
	g.wantEventsOnce()
}
