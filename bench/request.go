//go:build linux

package main

import (
	"fmt"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/salt"
)

// asker times one question at a site's master, and through its shim.
type asker struct {
	*site
	stock, shim *direct
	took        map[*direct][]float64
}

// compareRequests has this build and the first release take turns, so that both meet the same machine.
func (r *run) compareRequests() {
	const turns = 20
	r.withAsker(func(ours *asker) {
		r.asReleased(func() {
			r.withAsker(func(released *asker) {
				for range turns {
					ours.takeTurn()
					released.takeTurn()
				}
				released.recordMedians()
			})
		})
		for len(ours.took[ours.shim]) < turns*requestsInATurn { // there was no release to take turns with
			ours.takeTurn()
		}
		ours.recordMedians()
	})
}

func (r *run) withAsker(do func(*asker)) {
	r.onHost(func(s *site, _ *lab.Gateway, m *lab.Minion, stock *direct) {
		shim := s.signInAs(m, fmt.Sprint("127.0.0.1:", m.Port))
		defer shim.conn.Close()
		do(&asker{site: s, stock: stock, shim: shim, took: map[*direct][]float64{}})
	})
}

const requestsInATurn = 100

// takeTurn asks the master and the shim alternately, so that both meet the same noise.
func (a *asker) takeTurn() {
	for range requestsInATurn {
		for _, d := range []*direct{a.stock, a.shim} {
			a.took[d] = append(a.took[d], cost(wall, func() { a.ask(d) }))
		}
	}
}

func (a *asker) ask(d *direct) {
	v, err := d.ask(salt.Map{{Key: "cmd", Value: salt.Str("_file_envs")}})
	a.check(err)
	if !v.IsList() {
		a.Fatalf("the master answered %q", v)
	}
}

func (a *asker) recordMedians() {
	a.record("stock: ms a request", 1e3*median(a.took[a.stock]))
	a.record("saltgate: ms a request", 1e3*median(a.took[a.shim]))
}
