package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const (
	ping     = "salt --out=json --out-indent=-1 web1 test.ping"
	answered = `"web1": true`
)

// hosts is the two of the quick start.
type hosts struct {
	*testing.T
	master, minion *container
}

func thisMachine(*lab.Lab) string { return "/" }

// newHosts takes what gives the minion's root directory.
func newHosts(t *testing.T, minionRoot func(*lab.Lab) string) hosts {
	labtest.Need(t, "systemd-nspawn", "nsenter", "dpkg")
	if os.Geteuid() != 0 {
		labtest.Skip(t, "containers need root")
	}
	l := newLab(t)
	h := hosts{T: t, master: newContainer(t, l, "/", builtPackages(t, l), nil)}
	h.minion = newContainer(t, l, minionRoot(l), packages.dir, h.master)
	h.master.installSalt("master", "interface: 127.0.0.1\nworker_threads: 3\nenable_fqdns_grains: False\n")
	h.minion.installSalt("minion", "id: web1\nenable_fqdns_grains: False\n")
	return h
}

// TestPackagesUnderSystemd is a host's life: each step starts where the last one ended.
func TestPackagesUnderSystemd(t *testing.T) {
	h := newHosts(t, thisMachine)
	h.quickStart()
	h.upgradeByPackage()
	h.splitTheCentre()
	h.moveToAnArchive()
}

// readmeBlocks returns the quick start's two for the master's host.
func (h hosts) readmeBlocks() (blocks []string) {
	block := regexp.MustCompile("(?s)```sh\n(# On the master's host.*?)```")
	for _, found := range block.FindAllStringSubmatch(read(h.master.Lab, "../README.md"), -1) {
		blocks = append(blocks, found[1])
	}
	if len(blocks) != 2 {
		h.Fatalf("the README has %d blocks of a quick start", len(blocks))
	}
	return blocks
}

func (h hosts) quickStart() {
	h.Log(h.minion.run(h.startCentre()))
	h.master.await(h.readmeBlocks()[1], "true")
	h.minion.await("saltgate-shim status --json", `"url": "https://salt.example.com"`)
	if modes := h.minion.run("stat -c '%U %a' /var/lib/saltgate-shim /var/lib/saltgate-shim/key.pem"); modes != "root 700\nroot 600" {
		h.Errorf("the shim's directory and key are %s", modes)
	}
}

func (h hosts) upgradeByPackage() {
	const key = "sha256sum /var/lib/saltgate-shim/key.pem"
	dist(h.master.Lab, "..", "v0.0.2", h.master.Path("next"))
	before := h.minion.run(key)
	h.minion.run("dpkg -i dist/saltgate-shim_*.deb; /usr/bin/saltgate-shim service install")
	h.master.await(ping, answered)

	h.minion.run(`dpkg-deb -R /lab/next/saltgate-shim_*.deb broken; printf '#!/bin/sh\nexit 3' >broken/usr/bin/saltgate-shim
dpkg-deb -Znone -b broken broken.deb`)
	const install = `salt -t 100 web1 cmd.run 'sh -c "dpkg -i %s"'`
	if out := h.master.run(fmt.Sprintf(install, "/root/broken.deb")); !strings.Contains(out, "was rolled back") {
		h.Errorf("the job that installed a broken package returned %s", out)
	}
	h.master.await("saltgate minions | grep v0.0.1", "rolled back")
	if out := h.master.run(fmt.Sprintf(install, "/lab/next/saltgate-shim_*.deb")); !strings.Contains(out, "is now v0.0.2") {
		h.Errorf("the job that upgraded the shim returned %s", out)
	}
	h.master.await("saltgate minions", "v0.0.2")
	h.master.await(ping, answered)
	if h.minion.run(key) != before {
		h.Error("the shim has another key")
	}
}

// splitTheCentre moves from saltgate.service to the three units of the production layout.
func (h hosts) splitTheCentre() {
	h.master.run(`systemctl disable --now saltgate
systemctl enable --now saltgate-ca
echo "token: $(saltgate ca token --role gateway --id edge)" >>/etc/saltgate/gateway.yaml
systemctl enable --now saltgate-gateway saltgate-bridge
saltgate config check /etc/saltgate/gateway.yaml`)
	h.master.await(ping, answered)
	if user := h.master.run("stat -c %U /proc/$(systemctl show -P MainPID saltgate-gateway)/task"); user != "saltgate" {
		h.Errorf("the gateway runs as %s", user)
	}
	h.master.run("systemctl reload saltgate-gateway")
	h.master.await("journalctl -u saltgate-gateway", "the settings are reloaded")
	const harden = "systemd-analyze security --threshold 40 --no-pager "
	for _, unit := range []string{"saltgate", "saltgate-ca", "saltgate-gateway", "saltgate-bridge"} {
		h.Log(h.master.run(harden + unit + " >score; tail -1 score"))
	}
	h.Log(h.minion.run(harden + "saltgate-shim >score; tail -1 score"))
}

func (h hosts) moveToAnArchive() {
	if state := h.minion.try("dpkg --purge saltgate-shim >&2; systemctl is-active saltgate-shim").Out; state != "inactive" {
		h.Errorf("with its package gone, the shim is %s", state)
	}
	h.minion.run("tar -xf dist/saltgate-shim_*.tar.gz; ./saltgate-shim service install; rm saltgate-shim")
	h.master.await(ping, answered)
	h.minion.run("saltgate-shim service uninstall; test -s /var/lib/saltgate-shim/key.pem")
	h.master.await("saltgate minions", "disconnected")

	if h.minion.try("command -v rpm").Status != 0 {
		labtest.Skip(h.T, "the last step needs rpm")
	}
	h.minion.run(`rm -f /usr/local/bin/saltgate-shim; rpm -i --force-debian --nodeps dist/saltgate-shim-*.rpm; saltgate-shim service install`)
	h.master.await(ping, answered)
	h.minion.run("rpm -U --force-debian --nodeps /lab/next/saltgate-shim-*.rpm")
	h.master.await("saltgate minions", "v0.0.2")
	h.master.await(ping, answered)
}
