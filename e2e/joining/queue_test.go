package joining

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/cloud"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const ended = "was terminated"

var shapes = []func(cloud.Notice) string{cloud.Notice.SNS, cloud.Notice.Raw, cloud.Notice.EventBridge}

func launch(i *cloud.Instance) cloud.Notice    { return cloud.Notice{Change: cloud.Launch, Of: i} }
func terminate(i *cloud.Instance) cloud.Notice { return cloud.Notice{Change: cloud.Terminate, Of: i} }
func idOf(i *cloud.Instance) string            { return i.Group + "-" + i.ID }
func byAWS(i *cloud.Instance) []string         { return []string{"--aws", "--metadata-url", i.MetadataURL} }

func (s *site) web() *cloud.Instance {
	return s.aws.Boot(cloud.Instance{Account: ours, Group: "web-a"})
}

// tell waits until the CA has deleted these messages, and so has acted on them.
func (s *site) tell(bodies ...string) {
	s.Helper()
	s.aws.Queue.Send(bodies...)
	s.Until("the queue is empty", func() error {
		left, _ := s.aws.Queue.Backlog()
		return lab.Unless(left == 0, "it has %d", left)
	})
}

// enrolled launches i, and joins it as a minion.
func (s *site) enrolled(i *cloud.Instance) *lab.Minion {
	s.Helper()
	s.tell(launch(i).SNS())
	return s.joined(s.host(idOf(i)), byAWS(i)...)
}

// tryAs joins a new host by the document of i.
func (s *site) tryAs(i *cloud.Instance, flags ...string) lab.Result {
	return s.join(s.host(idOf(i)), append(byAWS(i), flags...)...)
}

func (s *site) hook(n cloud.Notice, name string) cloud.Notice {
	n.Action = s.aws.Scaling.Hold(n.Of, name)
	return n
}

func (s *site) awaitCompleted(hooks ...cloud.Notice) {
	s.Helper()
	for _, n := range hooks {
		s.Until(n.Action.Hook+" is completed", func() error {
			result := s.aws.Scaling.Result(n.Action)
			return lab.Unless(result == "CONTINUE", "its result is %q", result)
		})
	}
}

func TestQueue(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	s.start(s.awsRules(webRule))
	s.addMaster("")
	s.addMaster("")
	s.Settle()
	s.step(t, "termination clears every master", terminationClears)
	s.step(t, "every shape", everyShape)
	s.step(t, "boot before the notice", bootBeforeNotice)
	s.step(t, "ended before it boots", endedBeforeBoot)
	s.step(t, "unreadable messages", unreadableMessages)
	s.step(t, "warm pool and standby", warmPoolAndStandby)
	s.step(t, "hooks", hooks)
	s.step(t, "each event fired once", func(_ *testing.T, s *site) { s.wantEventsOnce() })
}

// terminationClears ends with no minion left, as whom a bridge could fire an event.
func terminationClears(t *testing.T, s *site) {
	first, last := s.web(), s.web()
	leaver, stayer := s.enrolled(first).Start(), s.enrolled(last).Start()
	s.awaitEvent(leaver.ID, "enrolled", map[string]string{
		"id": leaver.ID, "fleet": labtest.Fleet, "by": "aws", "account": ours, "group": first.Group, "instance": first.ID,
	})
	s.Settle()
	awaitTraces := func(id string, there bool) {
		t.Helper()
		for _, m := range s.Masters {
			s.awaitFile(m.KeyFile(id), there)
			s.awaitFile(filepath.Join(m.Dir, "cache", "minions", id, "data.p"), there)
			s.awaitFile(filepath.Join(m.Dir, "cache", "minions", id, "mine.p"), there)
		}
	}
	awaitTraces(leaver.ID, true)
	awaitTraces(stayer.ID, true)

	s.tell(terminate(first).SNS())
	s.awaitEvent(leaver.ID, "removed", map[string]string{"id": leaver.ID, "instance": first.ID, "reason": "its instance " + ended})
	awaitTraces(leaver.ID, false)
	awaitTraces(stayer.ID, true)
	for _, m := range s.Masters {
		m.Ping(stayer)
	}
	for _, command := range [][]string{{"ca", "list"}, {"minions"}} {
		plain, all := s.Admin(command...), s.Admin(append(command, "--all")...)
		if strings.Contains(plain, leaver.ID) || !strings.Contains(all, leaver.ID) {
			t.Errorf("%s should show %s only with --all:\n%s\n%s", command, leaver.ID, plain, all)
		}
	}

	s.tell(terminate(last).Raw())
	s.awaitEvent(stayer.ID, "removed", nil)
	awaitTraces(stayer.ID, false)
	for _, m := range []*lab.Minion{leaver, stayer} {
		m.Shim.Kill()
		m.Daemon.Kill()
	}
}

func everyShape(t *testing.T, s *site) {
	for _, shape := range shapes {
		plain, hooked := s.web(), s.web()
		up, down := s.hook(launch(hooked), launchHook), s.hook(terminate(hooked), terminateHook)
		s.tell(shape(launch(plain)), shape(up), shape(launch(plain)), shape(up))
		s.joined(s.host(idOf(plain)), byAWS(plain)...)
		s.joined(s.host(idOf(hooked)), byAWS(hooked)...)
		s.awaitCompleted(up)
		s.tell(shape(terminate(plain)), shape(down), shape(terminate(plain)))
		s.awaitRemoved(idOf(plain), idOf(hooked))
		s.awaitCompleted(down)
		s.tell(shape(launch(plain))) // a late repeat
		labtest.Refused(t, s.tryAs(plain), ended)
	}
}

func bootBeforeNotice(t *testing.T, s *site) {
	i := s.web()
	labtest.Refused(t, s.tryAs(i, "--wait", "0s"), "no notice of the launch")
	m := s.host(idOf(i))
	join := s.Daemon("join", m.JoinCommand(append([]string{"--url", s.URL, "--root", s.root}, byAWS(i)...)...)...).Start()
	join.Says("no notice of the launch")
	s.tell(launch(i).Raw())
	if join.Wait() != 0 {
		t.Fatal(join.Log())
	}
	s.wantActive(m.ID)
}

func endedBeforeBoot(t *testing.T, s *site) {
	for _, change := range []cloud.Change{cloud.Terminate, cloud.Detach, cloud.FailedLaunch} {
		for _, shape := range shapes {
			i := s.web()
			s.tell(shape(cloud.Notice{Change: change, Of: i}))
			s.tell(launch(i).SNS())
			labtest.Refused(t, s.tryAs(i), ended)
		}
	}
}

func unreadableMessages(t *testing.T, s *site) {
	const dropped = "queue message dropped"
	s.tell(cloud.TestNotice(ours, "web-a"), cloud.Wrap(cloud.TestNotice(ours, "web-a")),
		cloud.Notice{Change: cloud.FailedLaunch, Of: &cloud.Instance{Account: ours, Group: "web-a"}}.SNS())
	if strings.Contains(s.Centre.Log(), dropped) {
		t.Errorf("a sound message was logged as unreadable:\n%s", s.Centre.Log())
	}
	i := s.web()
	foreign := *i
	foreign.Account = stranger
	s.aws.Queue.Send("not JSON", "{}", "[1]", cloud.Wrap("hello"), launch(i).Raw()[:40], terminate(&foreign).Raw(),
		launch(&cloud.Instance{Account: ours, Group: "web-a", ID: "../../x"}).Raw())
	s.enrolled(i)
	s.Centre.Says(dropped)
}

func warmPoolAndStandby(t *testing.T, s *site) {
	const pool, group = "WarmPool", "AutoScalingGroup"
	i := s.web()
	move := func(change cloud.Change, from, to string) cloud.Notice {
		return cloud.Notice{Change: change, Of: i, Origin: from, Destination: to}
	}
	warming := s.hook(move(cloud.Launch, "EC2", pool), launchHook)
	s.tell(warming.EventBridge())
	m := s.joined(s.host(idOf(i)), byAWS(i)...)
	s.awaitCompleted(warming)
	before := s.roster()[m.ID]

	serving, parking := s.hook(move(cloud.Launch, pool, group), launchHook), s.hook(move(cloud.Terminate, group, pool), terminateHook)
	s.tell(serving.Raw(), parking.Raw())
	for _, shape := range shapes {
		s.tell(shape(move(cloud.Launch, pool, group)), shape(move(cloud.Terminate, group, pool)),
			shape(move(cloud.Standby, "", "")), shape(move(cloud.FailedTerminate, "", "")))
	}
	s.awaitCompleted(serving, parking)
	if after := s.roster("--all")[m.ID]; after.State != before.State || !after.Changed.Equal(before.Changed) {
		t.Errorf("its entry went from %+v to %+v", before, after)
	}
	s.tell(move(cloud.Terminate, pool, "EC2").SNS())
	s.awaitRemoved(m.ID)
}

func hooks(t *testing.T, s *site) {
	slow, quick := s.web(), s.web()
	waiting, foreign := s.hook(launch(slow), launchHook), s.hook(launch(quick), "another-tool")
	unknown := s.aws.Scaling.Unknown()
	over := launch(quick)
	over.Action = cloud.Action{Hook: launchHook, Token: "timed-out"}
	s.tell(waiting.Raw(), foreign.Raw(), over.Raw())
	s.joined(s.host(idOf(quick)), byAWS(quick)...)
	s.Until("the action that is over has been tried", func() error { return lab.Unless(s.aws.Scaling.Unknown() > unknown, "it has not") })

	// By the time that this is done, the CA has been through all the earlier hooks.
	later := s.hook(terminate(quick), terminateHook)
	s.tell(later.Raw())
	s.awaitCompleted(later)
	if _, listed := s.roster()[idOf(quick)]; listed {
		t.Error("a terminate hook was completed before the removal")
	}
	if early, notOurs := s.aws.Scaling.Result(waiting.Action), s.aws.Scaling.Result(foreign.Action); early != "" || notOurs != "" {
		t.Errorf("the hook of an instance that has not enrolled got %q, and another tool's got %q", early, notOurs)
	}
	s.joined(s.host(idOf(slow)), byAWS(slow)...)
	s.awaitCompleted(waiting)
}

// TestMessageOutlivesAnOutage reads the queue with a replica whose NATS goes away.
func TestMessageOutlivesAnOutage(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	s.aws.Queue.SetVisibility(time.Second)
	s.Admin("ca", "init", "--url", s.URL)
	s.Check(os.CopyFS(s.Path("replica"), os.DirFS(s.CADir)))
	s.StartCA()
	s.Write(s.rulesFile(), s.awsRules(webRule))
	replica := s.Daemon("replica", s.Saltgate, "ca", "serve", "--dir", s.Path("replica"), "--ca-listen", s.Addr(),
		"--nats-url", "tls://"+s.NATSAddr, "--admission", s.rulesFile()).Start()
	replica.Says("ca is serving")
	s.tell(launch(s.web()).Raw())

	s.Centre.Kill()
	i := s.web()
	down := s.hook(terminate(i), terminateHook)
	s.aws.Queue.Send(down.Raw())
	replica.Says("cannot work off the queue")
	if left, receives := s.aws.Queue.Backlog(); left != 1 || receives == 0 {
		t.Fatalf("with no store, %d messages are left, received %d times", left, receives)
	}
	s.aws.Queue.SetVisibility(10 * time.Second) // so that a slow try keeps the newest handle
	s.Centre.Start()
	s.tell()
	s.awaitCompleted(down)
}

func TestWarmInstanceRenewsAfterTheGracePeriod(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	s.start(s.awsRules(webRule))
	restart := func(flags ...string) {
		s.Centre.Stop()
		s.StartCA(append(flags, "--admission", s.rulesFile())...)
	}
	s.aws.Queue.SetVisibility(5 * time.Second) // a CA that stops may take a message with it
	restart("--cert-lifetime", "10s")
	warm := s.web()
	s.tell(cloud.Notice{Change: cloud.Launch, Of: warm, Origin: "EC2", Destination: "WarmPool"}.SNS())
	stopped, neglected := s.enrolled(warm), s.enrolled(s.web())
	restart("--grace", "1s")
	cred, err := identity.Load(neglected.ShimDir)
	s.Check(err)
	s.Until("the grace period is over", func() error { return lab.Unless(time.Since(cred.Chain[0].NotAfter) > 2*time.Second, "it is not") })
	s.Until("the warm instance has a new certificate", func() error {
		r := s.Try(s.Shim, "rekey", "--dir", stopped.ShimDir)
		return lab.Unless(r.Status == 0, "%+v", r)
	})
	labtest.Refused(t, s.Try(s.Shim, "rekey", "--dir", neglected.ShimDir), "grace period")
}
