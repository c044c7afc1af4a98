//go:build linux

package doctor

import (
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
)

const promised = 15 * time.Second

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

// runTrials runs all at once, as they mostly wait, but sets up few at a time.
func runTrials(t *testing.T, base scene, trials []trial, ask func(*scene) visit, after func(*scene, verdict)) {
	settingUp := make(chan struct{}, 4)
	var all sync.WaitGroup
	for _, trial := range trials {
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
			})
		})
	}
	all.Wait()

}
