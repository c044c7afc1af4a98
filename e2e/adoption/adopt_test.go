package adoption

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
)

func signIns(events *lab.Events, id string) int {
	return len(slices.DeleteFunc(events.Tagged("salt/auth"), func(data salt.Map) bool { return data.Get("id").Text() != id }))
}

func TestAdoptLeaveAndAdoptAgain(t *testing.T) {
	s := newSite(t, labtest.New(t), 2)
	other := s.Masters[1]
	events := s.old.Listen()
	web := s.newHost("web", "master_finger: '"+salt.Finger([]byte(content(s.old.Dir, "pki", "master.pub")))+"'\n")
	neighbour := s.newHost("neighbour", "").accept()
	web.accept()
	before := signIns(events, neighbour.ID)
	jobs := s.startTraffic(web, neighbour)

	s.succeeded(web.tryAdopt())
	jobs.awaitRun()
	web.unchanged("before the shim has run")

	// The old process still hears its master while the bridge queues for the
	// new one: a job of this moment is the one that could run twice.
	slowRestart := func() {
		t.Helper()
		web.awaitRestarts()
		jobs.awaitRound()
		web.serveRestart()
	}
	web.Shim.Start()
	slowRestart()
	web.awaitAdopted()
	jobs.awaitRun()

	leave := web.startLeave()
	slowRestart()
	s.exits(leave)
	web.awaitDirect(true)
	s.awaitContent(other.KeyFile(web.ID), absent)
	s.awaitEntries(web.ID, "active", 0)
	jobs.awaitRun()

	web.adopt()
	jobs.awaitRun()
	jobs.finish()
	neighbour.unchanged("in the end")
	if after := signIns(events, neighbour.ID); before == 0 || after != before {
		t.Errorf("the neighbour's sign-ins went from %d to %d", before, after)
	}
}

func TestLeaveWithTheCADown(t *testing.T) {
	s := newSite(t, labtest.New(t), 1)
	web := s.newHost("web", "").accept()
	web.adopt()
	adopted := content(web.dropIn())

	s.Centre.Stop()
	labtest.Refused(t, s.Try(web.leaveCommand()...), "--force")
	if !web.Shim.Running() || len(web.restarts()) > 0 || content(web.dropIn()) != adopted {
		t.Fatal("a leave that was refused has changed something")
	}
	leave := web.startLeave("--force")
	web.serveRestart()
	s.exits(leave, web.Shim)
	leave.Says("--hand-back")
	// The master still has the bridge's key, and refuses the minion's own.
	s.awaitFile(filepath.Join(s.old.Dir, "pki", "minions_denied", web.ID))

	s.restartCA()
	s.Admin("ca", "revoke", "--hand-back", web.ID)
	web.awaitDirect(false)
}
