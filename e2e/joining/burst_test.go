package joining

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/e2e/lab/salts"
	"github.com/saltgate/saltgate/internal/salt"
)

// burstSite has one master, with this reaction to a start event if it is not empty.
func burstSite(l *lab.Lab, reaction string) *site {
	s, config := newSite(l), ""
	s.start(s.awsRules(webRule))
	s.SetPillar(labtest.Fleet, "role: web\n")
	if reaction != "" {
		s.Write(s.Path("start.sls"), reaction)
		config = fmt.Sprintf("reactor:\n  - 'salt/minion/*/start': [%s]\n", s.Path("start.sls"))
		// Runners in two of Salt's threads can fail on Python's cache of importers.
		config += "reactor_worker_threads: 1\n"
	}
	s.addMaster(config)
	s.Settle()
	return s
}

func TestScaleOutAndIn(t *testing.T) {
	g := burstSite(labtest.NewWithStandIns(t), "").newGroup(16)
	g.scaleOut(t.Context())
	g.scaleIn()
	g.wantAllOnce()
}

func TestStartEventsArePaced(t *testing.T) {
	const size, rate = 8, 3
	s := newSite(labtest.NewWithStandIns(t))
	s.start(s.awsRules(webRule))
	s.events = append(s.events, s.AddMaster("--start-rate", fmt.Sprint(rate)).Listen())
	s.Settle()
	g := s.newGroup(size)
	_, started := g.scaleOut(t.Context())
	// Each sends two, and a second's worth may go at once. Load can only lengthen this.
	if least := (2*size - rate) * time.Second / rate; started < least {
		t.Errorf("all start events came within %s, want at least %s", started, least)
	}
	g.wantAllOnce()
}

func TestOrchestrationForEachOfABurst(t *testing.T) {
	size := 8
	if labtest.Long {
		size = 50
	}
	s := burstSite(labtest.NewReal(t), `configure:
  runner.state.orchestrate:
    - args:
      - mods: configure
      - pillar: {host: {{ data['id'] }}}
`)
	s.Write(filepath.Join(s.Files(labtest.Fleet), "configure.sls"), `test.echo:
  salt.function:
    - tgt: {{ pillar['host'] }}
    - arg: [hello]
    - timeout: 120
`)
	g := s.newGroup(size)
	g.scaleOut(t.Context())
	var ended []salt.Map
	took := g.await("all orchestrations have ended", size, func() int {
		ended = nil
		for _, data := range g.fired("salt/run/") {
			if data.Get("fun").Text() == "runner.state.orchestrate" && data.Get("return") != nil {
				ended = append(ended, data)
			}
		}
		return len(ended)
	})
	for _, data := range ended {
		result, _ := salt.ParseMap(data.Get("return"))
		ok, _ := data.Get("success").Bool()
		if retcode, known := result.Get("retcode").Int(); !ok || !known || retcode != 0 {
			t.Errorf("an orchestration failed: %.600q", data.Get("return"))
		}
	}
	g.wantOnce("jobs from an orchestration", g.members, g.returnsOf("test.echo"))
	g.wantAllOnce()
	t.Logf("%d orchestrations had ended %s after the launch", len(ended), took)
}

// BenchmarkThousandInstances launches them against a real master, whose reactor
// sends each a job, and then terminates half. Run it with -benchtime=1x.
func BenchmarkThousandInstances(b *testing.B) {
	const size, limit = 1000, 60 * time.Second
	salts.Need(b)
	if b.N > 1 {
		b.Fatal("pass -benchtime=1x")
	}
	programs, err := lab.Build(b.Context(), b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	programs, err = programs.WithRealSalt()
	if err != nil {
		b.Fatal(err)
	}
	g := burstSite(lab.New(b, programs), `greet:
  local.test.echo:
    - tgt: [{{ data['id'] }}]
    - tgt_type: list
    - arg: [hello]
`).newGroup(size)
	b.ResetTimer()
	enrolled, started := g.scaleOut(b.Context())
	if enrolled > limit {
		b.Errorf("enrolment took %s, want at most %s", enrolled, limit)
	}
	reactions := func() map[string]int { return g.returnsOf("test.echo") }
	reacted := g.awaitEach("the reactor's job has returned from all", g.members, reactions)
	b.Logf("the last of the reactor's jobs returned after %s", reacted)
	removed := g.scaleIn()
	b.StopTimer()
	g.wantOnce("jobs from the reactor", g.members, reactions())
	g.wantAllOnce()
	b.ReportMetric(enrolled.Seconds(), "s-enrolled")
	b.ReportMetric(started.Seconds(), "s-started")
	b.ReportMetric(reacted.Seconds(), "s-reacted")
	b.ReportMetric(removed.Seconds(), "s-to-remove-half")
}
