package joining

import (
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab/cloud"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// TestAListThatIsLateOrBreaksOffRemovesNobody sends no notice at all.
func TestAListThatIsLateOrBreaksOffRemovesNobody(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	s.start(strings.Replace(s.awsRules(webRule), "hooks:", "compare-every: 1s, hooks:", 1))
	warm, late, gone := s.web(), s.web(), s.web()
	with := func(serving ...*cloud.Instance) cloud.Listing {
		return cloud.Listing{Group: warm.Group, Serving: serving, Warm: []*cloud.Instance{warm}}
	}
	s.aws.Scaling.List(with(late, gone))
	for _, i := range []*cloud.Instance{warm, late, gone} {
		s.joined(s.host(idOf(i)), byAWS(i)...)
	}

	broken := cloud.Listing{BreaksOff: true}
	s.aws.Scaling.List(with(gone), with(late, gone), broken, broken, with(late))
	s.awaitRemoved(idOf(gone))
	s.wantActive(idOf(warm), idOf(late))
	s.Centre.Says("cannot compare with the Auto Scaling groups")
}

func TestEC2AndSNSFail(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	s.aws.Queue.SetVisibility(2 * time.Second)
	s.start(s.awsRules(webRule))
	i := s.web()
	m := s.enrolled(i)

	s.aws.Failing.Busy.Store(true)
	s.aws.Queue.Send(cloud.Confirmation("arn:aws:sns:" + cloud.Region + ":" + ours + ":saltgate"))
	s.Centre.Says("cannot work off the queue")
	second := s.host(m.ID)
	join := s.Daemon("join", second.JoinCommand(append([]string{"--url", s.URL, "--root", s.root}, byAWS(i)...)...)...).Start()
	join.Says("EC2 is too busy")

	// Both are tried again, and now meet a policy that lacks the permissions.
	s.aws.Failing.Busy.Store(false)
	s.Centre.Says("check that the CA may sns:ConfirmSubscription")
	s.tell()
	if join.Wait() == 0 || !strings.Contains(join.Log(), "has enrolled already") {
		t.Errorf("a second key was not refused:\n%s", join.Log())
	}
	s.Centre.Says("EC2 answered 403")
	s.wantActive(m.ID)
}
