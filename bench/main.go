//go:build linux

// Command bench holds Saltgate to its targets, against peers and stock Salt in the
// same run. `make bench` runs it, and docs/performance.md gives the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/saltgate/saltgate/e2e/lab"
)

// run is one run of the benchmark.
type run struct {
	*lab.Stage
	ctx      context.Context
	programs lab.Programs
	peers    string // the program
	load     string // the program with the simulated shims
	docs     string
	rounds   int
	scale    float64
	groups   *regexp.Regexp
	results  results

	compares   bool // with the first release
	isReleased bool // that is being measured
}

const groupNames = "edge, storm, single, hot, scale, page, million, returns, files, host, churn, flood, idle, far, near"

func main() {
	if len(os.Args) == 2 && os.Args[1] == loadCommand {
		serveLoad()
		return
	}
	r := &run{results: results{Figures: map[string]float64{}}}
	bin := flag.String("bin", "bin", "`directory` with saltgate, saltgate-shim and peers")
	groups := flag.String("run", ".", "`regexp` of the groups to run: "+groupNames)
	flag.StringVar(&r.docs, "write", "", "`directory` of performance.md, to put the results in")
	flag.IntVar(&r.rounds, "rounds", 3, "`number` of times that the slow measurements are made")
	flag.Float64Var(&r.scale, "scale", 1, "`share` of the minions to use, for trying the benchmark itself; it then cannot pass")
	flag.BoolVar(&r.compares, "released", true, "measure the first release too; without it, rows that need it are missed")
	flag.Parse()
	lab.Play(func(ctx context.Context, stage *lab.Stage) {
		r.ctx, r.Stage = ctx, stage
		var err error
		r.groups, err = regexp.Compile(*groups)
		r.check(err)
		r.findPrograms(*bin)
		for _, g := range []struct {
			names []string
			run   func()
		}{
			{[]string{"edge", "storm", "single", "scale", "hot", "page"}, r.compareGateways},
			{[]string{"hot"}, r.compareRequests}, {[]string{"million"}, r.million},
			{[]string{"returns", "files"}, r.masters}, {[]string{"host"}, r.host},
			{[]string{"churn"}, r.churn}, {[]string{"flood"}, r.flood}, {[]string{"idle"}, r.idle}, {[]string{"far"}, r.far}, {[]string{"near"}, r.near},
		} {
			if slices.ContainsFunc(g.names, r.groups.MatchString) {
				g.run()
			}
		}
		r.finish()
	})
}

func (r *run) check(err error) {
	if err != nil {
		r.Fatalf("%v", err)
	}
}

func (r *run) findPrograms(bin string) {
	bin, err := filepath.Abs(bin)
	r.check(err)
	r.load, err = os.Executable()
	r.check(err)
	r.peers = filepath.Join(bin, "peers")
	built := lab.Programs{Saltgate: filepath.Join(bin, "saltgate"), Shim: filepath.Join(bin, "saltgate-shim"), Salts: []lab.Salt{{}}}
	r.programs, err = built.WithRealSalt()
	r.check(err)
	r.programs.Salts = r.programs.Salts[:1]
}

// needsSalt reports whether there is a real one.
func (r *run) needsSalt() bool {
	if !r.programs.Real {
		fmt.Fprintln(os.Stderr, "SKIPPED, which counts as a miss: no Salt is installed")
	}
	r.results.Salt = r.programs.Salts[0].Version
	return r.programs.Real
}

// size is n minions, at the run's scale.
func (r *run) size(n int) int { return max(4, int(float64(n)*r.scale)) }

func (r *run) save() {
	if r.docs != "" && r.scale == 1 {
		r.check(r.results.write(r.docs))
	}
}

func (r *run) finish() {
	checks := slices.DeleteFunc(r.results.checks(), func(c check) bool { return !r.groups.MatchString(c.group) })
	if len(checks) == 0 {
		r.Fatalf("-run %q matches no group: pass one of %s", r.groups, groupNames)
	}
	fmt.Print("\n", table(checks))
	if r.scale != 1 {
		r.Fatalf("this was a trial at a scale of %g", r.scale)
	}
	r.save()
	if missed := slices.DeleteFunc(checks, check.met); len(missed) > 0 {
		r.Fatalf("%d target(s) missed", len(missed))
	}
}
