package adoption

import (
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMishapsDuringATrial(t *testing.T) {
	s := newSite(t, labtest.New(t), 1)
	web := s.newHost("web", "").accept()

	// A restart command that fails, both ways, leaves a directory that can join again.
	s.succeeded(web.tryAdopt("--restart-command", "echo no such service; exit 5"))
	s.exits(web.Shim.Start())
	web.Shim.Says("no such service")
	s.awaitContent(s.old.KeyFile(web.ID), web.key)
	_ = os.Remove(web.dropIn()) // there if the bridge was slow to confirm
	web.unchanged("after a failed restart")

	// Deleting its key cuts a host off, although its shim has not connected yet.
	s.succeeded(web.tryAdopt())
	s.awaitEntries(web.ID, "active", 1)
	other := s.AddMinions("other")[0] // the bridge reads the roster in order
	s.awaitFile(s.old.KeyFile(other.ID))
	s.Settle()
	s.succeeded(s.old.Try("salt-key", "-y", "-d", web.ID))
	s.awaitEntries(web.ID, "suspended", 1)
}
