package adoption

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

// host is a minion that began as a direct one. The test is its service manager.
type host struct {
	*lab.Minion
	site     *site
	key      string            // as the old master filed it
	original map[string]string // its settings as a direct minion
}

// newHost starts a direct minion, and waits until the old master has its key as pending.
func (s *site) newHost(id, config string) *host {
	s.Helper()
	config += fmt.Sprintf("id: %s\nmaster: 127.0.0.1\nmaster_port: %d\nacceptance_wait_time: 1\n", id, s.old.Port)
	h := &host{Minion: s.NewMinion(labtest.Fleet, id, config), site: s}
	h.Daemon.Start()
	s.awaitFile(filepath.Join(s.old.Dir, "pki", "minions_pre", id))
	return h
}

func (h *host) accept() *host {
	s := h.site
	s.Helper()
	s.succeeded(s.old.Try("salt-key", "-y", "-a", h.ID))
	s.awaitAnswer(s.old, h.ID)
	h.key, h.original = content(s.old.KeyFile(h.ID)), h.settings()
	return h
}

func (h *host) dropIn() string { return filepath.Join(h.Dir, "minion.d", "zz-saltgate.conf") }

func (h *host) savedKey() string {
	return filepath.Join(h.site.old.Dir, "pki", "saltgate", "adopted", h.ID)
}

// settings is what decides which master the minion uses and trusts, and as whom.
func (h *host) settings() map[string]string {
	all := files(filepath.Join(h.Dir, "minion"), filepath.Join(h.Dir, "minion.d"), filepath.Join(h.Dir, "pki"))
	delete(all, filepath.Join(h.Dir, "minion.d", "_schedule.conf")) // Salt's own
	return all
}

// unchanged checks that both ends are as they were before any adoption.
func (h *host) unchanged(when string) {
	s := h.site
	s.Helper()
	if now := h.settings(); !maps.Equal(now, h.original) {
		s.Errorf("%s, the files of %s are\n%q\nand they were\n%q", when, h.ID, now, h.original)
	}
	if key := content(s.old.KeyFile(h.ID)); key != h.key {
		s.Errorf("%s, the master's key for %s is %q", when, h.ID, key)
	}
}

// restartCommand makes a file of its own, and returns once the test has removed it.
func (h *host) restartCommand() string {
	return fmt.Sprintf("touch '%[1]s'.$$; while [ -e '%[1]s'.$$ ]; do sleep 0.1; done", h.Dir+".restart")
}

// restarts is the files of the restart commands that wait.
func (h *host) restarts() []string {
	waiting, err := filepath.Glob(h.Dir + ".restart.*")
	h.site.Check(err)
	return waiting
}

func (h *host) awaitRestarts() []string {
	h.site.Helper()
	h.site.Until("the restart command of "+h.ID+" runs", func() error { return lab.Unless(len(h.restarts()) > 0, "it has not") })
	return h.restarts()
}

func (h *host) release(restarts []string) {
	for _, file := range restarts {
		h.site.Check(os.Remove(file))
	}
}

// serveRestart waits for the restart command, and does its work.
func (h *host) serveRestart() {
	h.site.Helper()
	restarts := h.awaitRestarts()
	h.Daemon.Stop()
	h.Daemon.Start()
	h.release(restarts)
}

func (h *host) tryAdopt(flags ...string) lab.Result {
	return h.TryJoin(
		slices.Concat([]string{"--adopt", "--url", h.site.URL, "--root", h.site.root, "--restart-command", h.restartCommand()}, flags)...)
}

func (h *host) adopt() {
	h.site.Helper()
	h.site.succeeded(h.tryAdopt())
	h.Shim.Start()
	h.serveRestart()
	h.awaitAdopted()
}

// awaitAdopted waits until the minion answers through the gateway, and the CA knows it.
func (h *host) awaitAdopted() {
	s := h.site
	s.Helper()
	h.Await("adopted for good", func(now minionshim.Status) bool { return now.Adopted && now.Trial.IsZero() })
	s.Settle()
	if key, saved := content(s.old.KeyFile(h.ID)), content(h.savedKey()); key == h.key || saved != h.key {
		s.Fatalf("the master has filed %q for %s, and saved %q", key, h.ID, saved)
	}
	for _, master := range s.Masters {
		s.awaitAnswer(master, h.ID)
	}
}

// startLeave runs `saltgate-shim leave`, which waits for its restart to be served.
func (h *host) startLeave(flags ...string) *lab.Process {
	return h.site.Daemon("leave of "+h.ID, h.leaveCommand(flags...)...).Start()
}

func (h *host) leaveCommand(flags ...string) []string {
	return append([]string{h.site.Shim, "leave", "--dir", h.ShimDir}, flags...)
}

// exits checks for status 0, after which a service manager leaves the shim down.
func (s *site) exits(processes ...*lab.Process) {
	s.Helper()
	for _, p := range processes {
		if status := p.Wait(); status != 0 {
			s.Fatalf("%s ended with %d:\n%s", p.Name, status, p.Log())
		}
	}
}

// awaitDirect waits until the minion answers with no shim, and checks that both
// ends are as before. Unless confirmed, the drop-in may stay for rejected_retry.
func (h *host) awaitDirect(confirmed bool) {
	s := h.site
	s.Helper()
	s.exits(h.Shim)
	s.awaitContent(s.old.KeyFile(h.ID), h.key)
	s.awaitContent(h.savedKey(), absent)
	s.awaitAnswer(s.old, h.ID)
	if left := content(h.dropIn()); !confirmed && left != absent {
		if got := uncommented(left); got != "rejected_retry: True" {
			s.Errorf("the drop-in still sets %q", got)
		}
		s.Check(os.Remove(h.dropIn()))
	}
	h.unchanged("after going back")
}

func uncommented(yaml string) string {
	return strings.TrimSpace(regexp.MustCompile(`(?m)^#.*$`).ReplaceAllString(yaml, ""))
}
