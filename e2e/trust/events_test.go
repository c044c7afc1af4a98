package trust

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestEventsOnRealSalt(t *testing.T) {
	l := labtest.NewReal(t)
	l.StartCA()
	l.Populate(1, "web1", "web2")
	events := l.Masters[0].Listen()

	aMinionCannotPublishAJob(l, events)
	aStatesEventArrives(l, events)
	aJobsStartEventArrives(l, events)
}

func aMinionCannotPublishAJob(l *lab.Lab, events *lab.Events) {
	ran := newTrail(l)
	job := fmt.Sprintf(`preload={"__peer_id": "x", "jid": "j20260101000000000001", "fun": "cmd.run", "arg": ["echo forged >> %s"], `+
		`"tgt": "web2", "tgt_type": "glob", "ret": "", "user": "root"}`, ran.path)
	l.Minions[0].TryCall("event.fire_master", "{}", "salt/jobs/publish", job)

	// Events and jobs each keep their order, so a forged job would run first.
	l.Minions[0].Call("event.send", "salt/myapp/done")
	events.Await("salt/myapp/done")
	l.Masters[0].Command("web2", "cmd.run", "echo real >> "+ran.path)
	ran.await("real")
	if forged := events.Tagged("salt/jobs/publish"); len(forged) > 0 {
		l.Errorf("the master fired %q", forged)
	}
}

func aStatesEventArrives(l *lab.Lab, events *lab.Events) {
	l.Write(filepath.Join(l.Files(labtest.Fleet), "tell.sls"), "deployed:\n  test.succeed_with_changes:\n    - fire_event: True\n")
	jid := l.Masters[0].Async("web1", "state.apply", "tell")
	events.Await("salt/state_result/" + jid + "/web1/deployed")
}

func aJobsStartEventArrives(l *lab.Lab, events *lab.Events) {
	master := l.Masters[0]
	if !strings.Contains(master.Try("salt", "--help").Out, "--start-event") {
		return // Salt has it from 3008 on.
	}
	jid := master.Async("--start-event", "web1", "test.ping")
	events.Await("salt/job/" + jid + "/start/web1")
}
