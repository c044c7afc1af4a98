// Package parity runs each case on real Salt, directly and through Saltgate with
// two masters, and compares the results. With -update it writes the tables of
// docs/compatibility.md, and without, it checks them.
package parity

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// check is one case. Checks run one after another, and leave the minions running.
type check struct {
	name string
	do   func(seat) string
	both bool // it runs from each master; the others take turns

	// The direct result is want, or else holds all of has, so that two equal failures do not pass.
	want string
	has  []string

	differs *difference
}

// difference is one that the docs list.
type difference struct {
	want              string // through Saltgate
	directly, through string // for the table
}

type area struct {
	name   string
	checks []check
}

func areas() []area {
	return []area{
		{"Targets", targets()},
		{"Jobs", jobs()},
		{"States", states()},
		{"Events", events()},
		{"Pillar and mine", data()},
		{
			"Masters that differ",
			origins(),
		},
		{"Files", files()},
		{"Peers", peers()},
		{"Values", values()},
		{"Keys", keys()},
		{"Presence", presence()},
		{"Daemon down", daemonDown()},
	}
}

func TestParity(t *testing.T) {
	labtest.NeedLong(t)
	direct, gated := startDirect(t), startGated(t)
	direct.prepare()
	gated.prepare()

	turn, ran := 0, 0
	for _, a := range areas() {
		for _, c := range a.checks {
			turn++
			t.Run(a.name+": "+strings.ReplaceAll(c.name, "`", ""), func(t *testing.T) {
				ran++
				c.compare(t, direct, gated, turn)
			})
		}
	}
	if ran == turn && !t.Failed() { // not under -run
		checkTables(t, direct)
	}
	for _, m := range direct.Minions {
		m.Daemon.Kill()
	}
	direct.Masters[0].Daemon.Kill()
	t.Run("Manage runner", func(t *testing.T) { manageRunner(t, gated) })
}

func (c check) compare(t *testing.T, direct, gated *world, turn int) {
	seats := []seat{gated.from(turn)}
	if c.both {
		seats = append(seats, gated.from(turn+1))
	}
	var stock string
	var running sync.WaitGroup
	running.Go(func() { stock = c.do(direct.from(0)) })
	var results []string
	for _, s := range seats {
		results = append(results, c.do(s))
	}
	running.Wait()

	lacks := func(text string) bool { return !strings.Contains(stock, text) }
	if c.has == nil && stock != c.want || slices.ContainsFunc(c.has, lacks) {
		t.Errorf("directly:\n%s\nwant:\n%s%s", stock, c.want, lines(c.has...))
	}
	want := stock
	if c.differs != nil {
		want = c.differs.want
		if want == stock {
			t.Errorf("the listed difference is none")
		}
	}
	for i, got := range results {
		if got != want {
			t.Errorf("through Saltgate, from %s:\n%s\nwant:\n%s", seats[i].master.ID, got, want)
		}
	}
}

// command is a case that is one run of `salt`.
func command(args ...string) func(seat) string { return func(s seat) string { return s.salt(args...) } }

func runner(args ...string) func(seat) string { return func(s seat) string { return s.run(args...) } }
