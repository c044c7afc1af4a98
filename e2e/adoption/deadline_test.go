package adoption

import (
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// switchOver begins an adoption with a short deadline, and returns once both ends
// have switched and the restart command waits. A machine that is too slow to
// get there in time is given a longer deadline.
func (h *host) switchOver() (restarts []string) {
	s := h.site
	s.Helper()
	for deadline := 8 * time.Second; deadline < lab.Patience; deadline *= 2 {
		s.succeeded(h.tryAdopt("--deadline", deadline.String()))
		began := time.Now()
		h.Shim.Start()
		var switched bool
		s.Until("both ends switch, or the deadline passes", func() error {
			restarts = h.restarts()
			switched = len(restarts) > 0 && content(s.old.KeyFile(h.ID)) != h.key && strings.Contains(content(h.dropIn()), "master_port")
			return lab.Unless(switched || time.Since(began) > deadline, "not yet")
		})
		if switched {
			return restarts
		}
		h.awaitGivingUp()
	}
	s.Fatalf("%s was never switched over", h.ID)
	return nil
}

// awaitGivingUp serves the shim's restarts until it ends, and waits for a direct minion.
func (h *host) awaitGivingUp() {
	h.site.Helper()
	h.site.Until("the shim gives up", func() error {
		if len(h.restarts()) > 0 {
			h.serveRestart()
		}
		return lab.Unless(!h.Shim.Running(), "it runs")
	})
	h.awaitDirect(false)
}

func TestDeadlineWithNoAnswer(t *testing.T) {
	s := newSite(t, labtest.New(t), 1)
	silent, idle := s.newHost("silent", ""), s.newHost("idle", "")
	silent.accept()
	idle.accept()

	s.succeeded(idle.tryAdopt("--deadline", "5s"))
	restarts := silent.switchOver()
	silent.Daemon.Stop() // and it fails to start
	silent.release(restarts)
	silent.awaitGivingUp()
	s.awaitEntries(silent.ID, "active", 0)

	s.awaitEntries(idle.ID, "active", 0)
	idle.unchanged("with the shim never started")
	// A shim that starts too late has no reason to restart the minion.
	idle.Shim.Start()
	idle.awaitDirect(true)
	idle.adopt()
}

func TestDeadlineWithTheCentreGone(t *testing.T) {
	s := newSite(t, labtest.New(t), 1)
	web := s.newHost("web", "").accept()

	web.switchOver()
	s.Gateways[0].Kill()
	s.Centre.Kill()
	web.serveRestart()
	web.awaitGivingUp()

	s.Gateways[0].Start()
	s.restartCA()
	s.awaitEntries(web.ID, "active", 0)
	s.awaitAnswer(s.old, web.ID)
	web.unchanged("with the centre back")
}
