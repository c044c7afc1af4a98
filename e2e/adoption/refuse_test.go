package adoption

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// finding is a line of `join --adopt --dry-run`.
type finding struct {
	Setting string `json:"setting"`
	Effect  string `json:"effect"`
	Blocks  bool   `json:"blocks"`
}

// dryRun checks that a dry run changes nothing, and that its status agrees with its findings.
func (h *host) dryRun(blocked bool, settings ...string) {
	s := h.site
	s.Helper()
	before, shimBefore := h.settings(), files(h.ShimDir)
	r := h.tryAdopt("--dry-run", "--json")
	found := lab.Decode[[]finding](s.Lab, r.Out)
	if slices.ContainsFunc(found, func(f finding) bool { return f.Blocks }) != blocked || (r.Status == 1) != blocked || r.Status > 1 {
		s.Errorf("want blocked %t, got %+v", blocked, r)
	}
	for _, setting := range settings {
		if !slices.ContainsFunc(found, func(f finding) bool { return f.Setting == setting && f.Effect != "" }) {
			s.Errorf("%s is not among %+v", setting, found)
		}
	}
	if !blocked && len(found) != len(settings) {
		s.Errorf("want only %q, got %+v", settings, found)
	}
	if !maps.Equal(before, h.settings()) || !maps.Equal(shimBefore, files(h.ShimDir)) || len(s.entries(h.ID, "active")) > 0 {
		s.Errorf("a dry run has changed the minion's files, the shim's or the roster")
	}
}

func (h *host) refused(cause string) {
	s := h.site
	s.Helper()
	before := h.settings()
	labtest.Refused(s.t, h.tryAdopt("--wait", "0s"), cause)
	if !maps.Equal(before, h.settings()) || len(s.entries(h.ID, "active")) > 0 {
		s.Errorf("a refused adoption has changed the minion's files or the roster")
	}
}

func TestWhatGetsInTheWay(t *testing.T) {
	s := newSite(t, labtest.New(t), 1)
	web := s.newHost("web", "")
	web.dryRun(true)
	web.refused("accepted")
	web.accept()
	web.dryRun(false)

	// The running minion does not read these, but its next start would.
	early, late := filepath.Join(web.Dir, "minion.d", "site.conf"), filepath.Join(web.Dir, "minion.d", "zzz.conf")
	s.Write(early, "master: [127.0.0.1, 127.0.0.2]\nmaster_type: failover\nmaster_finger: 'aa:bb'\nverify_master_pubkey_sign: True\n")
	web.dryRun(false, "master", "master_type", "master_finger", "verify_master_pubkey_sign")
	s.Check(os.Rename(early, late))
	web.dryRun(true)
	web.refused("zzz.conf")
	s.Check(os.Remove(late))

	// Another key under an id that the master has accepted.
	impostor := &host{
		Minion: s.NewMinion(labtest.Fleet, web.ID, fmt.Sprintf("id: web\nmaster: 127.0.0.1\nmaster_port: %d\n", s.old.Port)),
		site:   s,
	}
	impostor.Daemon.Start()
	s.awaitFile(filepath.Join(s.old.Dir, "pki", "minions_denied", web.ID))
	impostor.Daemon.Kill()
	impostor.refused("accepted")

	bridge := s.old.Bridge
	restartBridge := func(args []string) {
		t.Helper()
		bridge.Stop()
		bridge.Args = args
		bridge.Start()
		s.Settle()
	}
	usual := bridge.Args
	restartBridge(append(slices.Clone(usual), "--adopt=false"))
	web.dryRun(true)
	web.refused("bridge")
	restartBridge(usual)
	web.unchanged("after every refusal")

	web.adopt()
	s.Admin("ca", "revoke", web.ID)
	s.awaitContent(s.old.KeyFile(web.ID), absent)
	s.awaitContent(web.savedKey(), absent)
	leave := web.startLeave("--force")
	web.serveRestart()
	s.exits(leave, web.Shim)
	// Not even a master that accepts the key again undoes a revocation.
	s.awaitFile(filepath.Join(s.old.Dir, "pki", unaccepted, web.ID))
	s.succeeded(s.old.Try("salt-key", "-y", "-a", web.ID))
	web.refused("revoked")
}
