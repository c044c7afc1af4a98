//go:build linux

package accidents

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
)

// TestChaosOnRealSalt deals the accidents out among kills and freezes, in the order of a seed, while jobs keep coming.
func TestChaosOnRealSalt(t *testing.T) {
	labtest.NeedLong(t)
	for seed := range strings.SplitSeq(cmp.Or(os.Getenv("SALTGATE_CHAOS_SEED"), "1"), ",") {
		t.Run("seed "+seed, func(t *testing.T) {
			var number uint64
			if _, err := fmt.Sscan(seed, &number); err != nil {
				t.Fatalf("SALTGATE_CHAOS_SEED: %v", err)
			}
			play(newSite(t, labtest.NewReal(t)), rand.New(rand.NewPCG(number, 1)))
		})
	}
}

func play(s *site, random *rand.Rand) {
	jobs := &traffic{site: s}
	s.beforeLedgerIsLost = func() {
		jobs.stop()
		jobs.judge()
	}
	deck := slices.Concat(ofTheCentre, ofHosts, kills(random))
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	for _, a := range deck {
		jobs.start()
		s.meet(a)
	}
	jobs.stop()
	jobs.judge()
	s.Logf("%d faults, and %d jobs for a minion: %v", len(deck), jobs.judged, jobs.verdicts)
	if jobs.verdicts["returned"] == 0 {
		s.Errorf("no job has returned")
	}
}

func kills(random *rand.Rand) (deck []accident) {
	for _, kind := range []struct {
		name    string
		victims func(*site) []*lab.Process
	}{
		{"a gateway", func(s *site) []*lab.Process { return []*lab.Process{s.Gateways[0].Process, s.Gateways[1].Process} }},
		{"a bridge", func(s *site) []*lab.Process { return []*lab.Process{s.a.Bridge, s.b.Bridge} }},
		{"the centre", func(s *site) []*lab.Process { return []*lab.Process{s.Centre} }},
		{"a shim", func(s *site) []*lab.Process { return []*lab.Process{s.web1.Shim, s.web2.Shim} }},
	} {
		pick, length := random.IntN(2), time.Second+time.Duration(random.Int64N(int64(4*time.Second)))
		isKill := random.IntN(3) > 0
		deck = append(deck, accident{name: kind.name + " is killed or frozen", befall: func(s *site) {
			victims := kind.victims(s)
			takeOut(victims[pick%len(victims)], length, isKill)
		}})
	}
	return deck
}

func takeOut(victim *lab.Process, length time.Duration, isKill bool) {
	if isKill {
		victim.Kill()
		defer victim.Start()
	} else {
		victim.Signal(syscall.SIGSTOP)
		defer victim.Signal(syscall.SIGCONT)
	}
	retry.Sleep(context.Background(), length)
}

// traffic is jobs that each leave a word in a file, once for each run.
type traffic struct {
	*site
	running   *task.Group
	published int

	mu       sync.Mutex
	open     []sentJob
	judged   int
	verdicts map[string]int
}

type sentJob struct{ word, jid, minion string }

func (t *traffic) start() {
	if t.running != nil {
		return
	}
	t.running = task.NewGroup(t.t.Context())
	t.running.Go(func(ctx context.Context) { retry.Every(ctx, 2*time.Second, t.publish) })
}

func (t *traffic) stop() {
	if t.running != nil {
		t.running.Stop()
		t.running = nil
	}
}

func (t *traffic) publish() {
	t.published++
	job := sentJob{word: fmt.Sprint("job", t.published), minion: []string{"web1", "web2"}[t.published%2]}
	master := t.Masters[t.published/2%2]
	out := master.Try("salt", "--async", job.minion, "cmd.run", "echo "+job.word+" >>"+t.Path("traffic")).Out
	_, job.jid, _ = strings.Cut(out, "job ID: ")
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open = append(t.open, job)
}

// judge holds what the ledger says of each job against how often it ran.
func (t *traffic) judge() {
	t.awaitAll()
	if t.verdicts == nil {
		t.verdicts = map[string]int{}
	}
	for _, job := range t.open {
		var verdict string
		t.Until("the ledger is true of "+job.word, func() error {
			verdict = t.verdictOf(job)
			runs := count(lines(t.Path("traffic")), job.word)
			if runs > 1 {
				t.Fatalf("%+v ran %d times", job, runs)
			}
			return lab.Unless(isTrue(verdict, runs), "%+v is %s, and ran %d times", job, verdict, runs)
		})
		t.judged++
		t.verdicts[verdict]++
	}
	t.open = nil
}

func (t *traffic) verdictOf(job sentJob) string {
	verdict := t.verdict(job.jid, job.minion)
	if strings.Contains(verdict, "no job has the jid") { // its master or its bridge could not publish it
		return "never queued"
	}
	return verdict
}

// isTrue reports whether a verdict is final, and says nothing false. One that is not "returned" tells the operator to look.
func isTrue(verdict string, runs int) bool {
	switch verdict {
	case "returned":
		return runs == 1
	case "delivered", "unknown":
		return true
	case "expired", "never queued":
		return runs == 0
	}
	return false
}

func count(words []string, word string) int {
	return len(slices.DeleteFunc(words, func(other string) bool { return other != word }))
}
