//go:build linux

package doctor

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	page     = "../../docs/doctor.md"
	promised = 15 * time.Second
)

var update = flag.Bool("update", false, "with SALTGATE_E2E_LONG=1, write the tables of faults in "+page)

// verdict is what a doctor must say. Evidence and fix are regular expressions.
type verdict struct {
	cause         fault.Cause
	step          doctor.Step
	status        int
	evidence, fix string
}

func (v visit) expect(l *lab.Lab, want verdict) {
	l.Helper()
	f := v.last()
	if v.Healthy || v.Cause != want.cause || f.Cause != want.cause || f.Step != want.step || v.status != want.status ||
		slices.IndexFunc(v.Steps, func(f doctor.Finding) bool { return !f.OK }) != len(v.Steps)-1 ||
		!regexp.MustCompile(want.evidence).MatchString(f.Evidence) || !regexp.MustCompile(want.fix).MatchString(f.Fix) {
		l.Fatalf("want %+v, got exit status %d and %+v", want, v.status, f)
	}
	if labtest.Long && want.step != doctor.Idle && v.took > promised {
		l.Errorf("the doctor took %s", v.took)
	}
}

// trial is one fault. After the doctor has named it, then may go on.
type trial struct {
	fault  string
	want   verdict
	inject func(*scene)
	then   func(*scene, visit)
}

// runTrials runs all at once, as they mostly wait, but sets up few at a time. With
// -update it writes the table that has this heading.
func runTrials(t *testing.T, base scene, heading string, trials []trial, ask func(*scene) visit, after func(*scene, verdict)) {
	rows, settingUp := make([]string, len(trials)), make(chan struct{}, 4)
	var all sync.WaitGroup
	for i, trial := range trials {
		settingUp <- struct{}{}
		setUp := sync.OnceFunc(func() { <-settingUp })
		all.Go(func() {
			defer setUp()
			t.Run(trial.fault, func(t *testing.T) {
				s := newScene(t, labtest.NewAlone(t), base.site)
				s.shifted, s.setUp = base.shifted, setUp
				trial.inject(s)
				setUp()
				v := ask(s)
				v.expect(s.Lab, trial.want)
				after(s, trial.want)
				if trial.then != nil {
					trial.then(s, v)
				}
				rows[i] = fmt.Sprintf("| %s | `%s` | %.1f |\n", trial.fault, v.Cause, v.took.Seconds())
			})
		})
	}
	all.Wait()
	if *update {
		writeTable(t, heading, rows)
	}
}

func writeTable(t *testing.T, heading string, rows []string) {
	if !labtest.Long || t.Failed() || slices.Contains(rows, "") {
		t.Fatal("-update needs SALTGATE_E2E_LONG=1, and every fault to run and pass")
	}
	head := "| " + heading + " | `cause` | Seconds |\n|---|---|---|\n"
	table := regexp.MustCompile(regexp.QuoteMeta(head) + `(\|.*\n)*`)
	text, err := os.ReadFile(page)
	if err != nil || !table.Match(text) {
		t.Fatalf("%s has no table of %q: %v", page, heading, err)
	}
	if err := os.WriteFile(page, table.ReplaceAllLiteral(text, []byte(head+strings.Join(rows, ""))), 0o644); err != nil {
		t.Fatal(err)
	}
}
