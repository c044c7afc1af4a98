// Package chaos drives jobs through real processes while it kills and freezes
// them, and has an independent checker judge what happened. Minions are
// simulated and masters are stand-ins; everything between them is the product.
package chaos

import (
	"cmp"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// plan is the size of a run. The seed fixes its jobs and its faults.
type plan struct {
	seed          uint64
	minions, jobs int
	sleepers      int // minions whose shims stay down until their jobs have expired
	rounds        int // of every kind of fault
	expiry        time.Duration
	jobEvery      time.Duration
	longest       time.Duration // of one fault; a region's is longer
}

var (
	short = plan{minions: 16, jobs: 170, rounds: 1, expiry: 90 * time.Second, jobEvery: 400 * time.Millisecond, longest: 2 * time.Second}
	full  = plan{
		minions:  500,
		jobs:     2000,
		sleepers: 5,
		rounds:   2,
		expiry:   2 * time.Minute,
		jobEvery: 190 * time.Millisecond,
		longest:  8 * time.Second,
	}
)

func (p plan) seeded(t *testing.T) plan {
	var err error
	p.seed, err = strconv.ParseUint(cmp.Or(os.Getenv("SALTGATE_CHAOS_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("SALTGATE_CHAOS_SEED: %v", err)
	}
	return p
}

func TestChaos(t *testing.T) {
	p := short
	if labtest.Long {
		p = full
	}
	for _, violation := range play(t, labtest.NewAlone(t), p.seeded(t)).violations {
		t.Error(violation)
	}
}

// Each case builds the programs with one mechanism cut out of the source.
func TestChaosCheckerCatchesAMissingMechanism(t *testing.T) {
	if !labtest.Long {
		t.Skip("`make chaos` runs this")
	}
	for _, c := range []struct {
		name, file, old, replacement string
		want                         rule
	}{
		{"resume", "gateway/fleet.go", "f.log.after(cursor)", "f.log.first + uint64(len(f.log.entries))", missedJob},
		{"outbox", "minionshim/internal/outbox/outbox.go", "files, err := o.files.list()", "files, err := []file{}, error(nil)", lostReturn},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := labtest.NewWithStandIns(t)
			var err error
			l.Programs, err = l.Mutant(t.Context(), t.TempDir(), c.file, c.old, c.replacement)
			l.Check(err)
			found := play(t, l, short.seeded(t)).count(c.want)
			t.Logf("with %s switched off, the checker finds %d of: %s", c.name, found, c.want)
			if found == 0 {
				t.Fail()
			}
		})
	}
}

func play(t *testing.T, l *lab.Lab, p plan) judgement {
	t.Helper()
	labtest.Need(t, "haproxy")
	w := newWorld(t, l, p)
	started := time.Now()
	w.storm()
	t.Logf("seed %d: %d minions and %d jobs in %s", p.seed, p.minions, p.jobs, time.Since(started).Round(time.Second))
	t.Logf("faults: %v", w.struck)
	j := w.settle()
	t.Log(j.summary)
	return j
}
