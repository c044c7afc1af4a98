package watch

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// realSite is one real master and minion, with the page in the CA's process.
type realSite struct {
	labtest.Scenario
	b       *browser
	pageURL string
	master  *lab.Master
	web1    *lab.Minion
}

func TestRealSaltIsShownAsItIs(t *testing.T) {
	l := labtest.NewReal(t)
	address := l.Addr()
	s := &realSite{Scenario: labtest.Scenario{Lab: l, Whole: t}, b: newBrowser(t, l), pageURL: "http://" + address}
	l.StartCA("--page-listen", address)
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	s.master, s.web1 = l.AddMaster(), l.AddMinions("web1")[0]
	l.Settle()
	s.master.AwaitPing(s.web1)
	s.Step("a slow job that fails has its function and output, and its polling is folded", s.slowFailure)
	s.Step("the doctor's job is real, and is marked", s.doctorsJob)
	s.Step("a job that is killed says so", s.killedJobs)
	s.Step("status.master follows the masters", s.statusMaster)
}

func (s *realSite) jobs(flags ...string) []admin.Job {
	return lab.Decode[[]admin.Job](s.Lab, s.Admin(append([]string{"jobs", "--json"}, flags...)...))
}

func (s *realSite) slowFailure() {
	s.Write(filepath.Join(s.Files(labtest.Fleet), "deploy.sls"), `
fine: test.succeed_without_changes
migrate:
  cmd.run:
    - name: "sleep 4; echo no such table >&2; exit 3"
`)
	s.master.Try("salt", "-t", "1", "web1", "state.apply", "deploy")
	failed := s.jobs("--outcome", "failed", "--function", "state.*", "--minion", "web1")
	if len(failed) != 1 || failed[0].Polled == 0 {
		s.Fatalf("want one job that was polled, got %+v", failed)
	}
	isPoll := func(j admin.Job) bool { return j.Polls == failed[0].JID }
	if slices.ContainsFunc(s.jobs(), isPoll) || !slices.ContainsFunc(s.jobs("--all"), isPoll) {
		s.Errorf("its polls are listed without --all, or not with it")
	}

	s.AwaitStatus(s.pageURL, http.StatusUnauthorized)
	s.b.open(s.Admin("page", "link", s.pageURL))
	s.b.shows("#jobs tr[data-key]", "1 failed", "state.apply")
	s.b.click("#jobs td a")
	s.b.shows("#job", "state.apply", "Salt has asked after it")
	s.b.shows("#list", "failed web1 2", "migrate (cmd.run)", "no such table")
	s.b.is(`document.body.innerText.includes("fine")`, "false")
	s.b.picture("job")

	s.Run(s.Saltgate, "login", "--dir", s.Path("viewer"), "--token", s.Token("--role", "viewer", "--fleet", labtest.Fleet))
	s.b.open(s.Run(s.Saltgate, "page", "link", s.pageURL, "--dir", s.Path("viewer")))
	s.b.click("#jobs td a")
	s.b.shows("#list", "failed web1 2")
	s.b.is(`/state\.apply|no such table/.test(document.body.innerText)`, "false")
}

func (s *realSite) doctorsJob() {
	bus := s.master.Listen()
	s.Run(s.Saltgate, "login", "--dir", s.Path("operator"), "--token", s.Token("--role", "operator", "--fleet", labtest.Fleet))
	report := lab.Decode[doctor.Report](s.Lab, s.Run(s.Saltgate, "doctor", "--dir", s.Path("operator"), "--minion", "web1", "--json"))
	var hops []string
	for _, hop := range report.Steps[len(report.Steps)-1].Hops {
		hops = append(hops, hop.Name)
	}
	s.Want("the hops", strings.Join(hops, " "), "master nats minion return")
	job := s.jobs("--limit", "1")[0]
	s.Want("its name in the list", job.Title(), "saltgate doctor")
	s.Want("what the master got back", bus.Await("salt/job/"+job.JID+"/ret/web1").Get("return").Text(), "saltgate doctor")
	labtest.Refused(s, s.TryAdmin("doctor", "--minion", "web2"), `no minion "web2"`)
}

func (s *realSite) killedJobs() {
	for how, kill := range map[string]func(jid string){
		"kill_job":     func(jid string) { s.master.Command("web1", "saltutil.kill_job", jid) },
		"the system's": func(jid string) { s.killProcessOf(jid) },
	} {
		began := s.Path("began-" + how[:3])
		jid := s.master.Async("web1", "cmd.run", "touch "+began+"; sleep 100")
		s.Until("the job runs", func() error { return lab.Unless(labtest.Read(began) != labtest.NoFile, "it does not") })
		kill(jid)
		s.Until(how+" shows", func() error {
			got := s.Admin("jobs", jid)
			return lab.Unless(strings.Contains(got, "killed"), "%s", got)
		})
	}
}

func (s *realSite) killProcessOf(jid string) {
	found := s.master.Command("web1", "saltutil.find_job", jid)["web1"]
	s.Check(syscall.Kill(lab.Decode[struct{ PID int }](s.Lab, found).PID, syscall.SIGKILL))
}

func (s *realSite) statusMaster() {
	says := func(function, want string) {
		s.Until(function+" is "+want, func() error {
			got := s.web1.TryCall("--local", function, "127.0.0.1").Out
			return lab.Unless(strings.Contains(got, want), "it is %s", got)
		})
	}
	says("status.master", "true")
	bus := s.master.Listen()
	s.master.Bridge.Kill()
	for range 4 {
		says("status.master", "false")
	}
	if status := s.web1.Status(); !status.MinionConnected || status.Cause != "no-bridge" {
		s.Errorf("the shim blames another: %+v", status)
	}
	s.master.Bridge.Start()
	s.Settle()
	s.master.AwaitPing(s.web1)
	s.Until("the outbox is empty", func() error { return lab.Unless(s.web1.Status().OutboxMessages == 0, "it is not") })
	if starts := len(bus.Tagged("salt/minion/web1/start")); starts > 2 { // the last sign-in may end after the outage has
		s.Errorf("one outage has brought %d start events", starts)
	}
	says("status.master", "true")
}
