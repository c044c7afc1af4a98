package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// cleanDebian returns a root with systemd, and the Python and the libraries that Salt's own package would bring.
func cleanDebian(l *lab.Lab) string {
	root := l.Path("debian")
	l.Run("mmdebstrap", "--quiet", "--variant=apt", "--include=systemd,python3,libssl3,procps", "bookworm", root)
	return root
}

func TestOneLineOnACleanHost(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "mmdebstrap", "tinyproxy")
	h := newHosts(t, cleanDebian)
	s := labtest.Scenario{Lab: h.master.Lab, Whole: t}
	line := h.startCentre()
	const traces = "ls -d /opt/saltgate/bin/* /opt/.saltgate* /etc/systemd/system/saltgate* /var/lib/saltgate-shim/cert.pem; " +
		"grep -ril saltgate /etc/salt"
	wantNoTrace := func() { s.Want("what is left", h.minion.try("set +e; "+traces).Out, "") }

	s.Step("a program with another hash is not run", func() {
		// The line has the hash of what it wants, and fetches something else.
		other := regexp.MustCompile(`u='[^']*'\$h`).ReplaceAllLiteralString(line, "u=https://salt.example.com/readyz")
		s.WantIn("its error", h.minion.try(other).Err, "nothing was run")
		wantNoTrace()
	})
	s.Step("a setup that fails is undone", func() {
		h.master.run("systemctl stop salt-master")
		r := h.minion.try("export SALTGATE_TIMEOUT=10s; " + line)
		s.WantIn("its output", r.Out, "all of it is undone")
		wantNoTrace()
		h.master.run("systemctl start salt-master")
	})
	s.Step("the same line works, and works again", func() {
		h.minion.run("systemd-run -u watch sh -c 'while sleep 0.1; do ps -eww -o args; done >/root/commands'")
		s.Write(s.Path("line"), line)
		for range 2 {
			s.WantIn("its output", h.minion.run("sh </lab/line"), `A master has heard from "web1"`)
			s.WantIn("a ping", h.master.run(ping), answered)
		}
		h.minion.run("systemctl stop watch")
		s.Want("the commands that were seen", h.minion.run("grep -oE 'shim setup|sg1_' commands | sort -u"), "shim setup")
	})
	s.Step("a good upgrade, and a broken one", func() {
		dist(s.Lab, "..", "v0.0.2", s.Path("next"))
		s.Run("sh", "-c", `tar -C "$0" -xf "$0"/saltgate-shim_*.tar.gz`, s.Path("next"))
		good, err := os.ReadFile(s.Path("next", "saltgate-shim"))
		s.Check(err)
		broken := good[:len(good)/2]
		s.Write(s.Path("next", "broken"), string(broken))
		const upgrade = "salt -t 100 web1 cmd.run 'saltgate-shim upgrade /lab/next/%s --sha256 %x'"
		s.WantIn("the good one", h.master.run(fmt.Sprintf(upgrade, "saltgate-shim", sha256.Sum256(good))), "is now v0.0.2")
		s.WantIn("a ping", h.master.run(ping), answered)
		s.WantIn("the broken one", h.master.try(fmt.Sprintf(upgrade, "broken", sha256.Sum256(broken))).Out, "was rolled back")
		s.WantIn("a ping", h.master.run(ping), answered)
		h.master.await("saltgate minions | grep v0.0.2", "rolled back")
	})

	leave := func() { h.minion.run("saltgate-shim leave; saltgate-shim service uninstall") }
	s.Step("as a Salt state, through a proxy", func() {
		leave()
		h.master.run(`printf 'Port 8888\nListen 127.0.0.1\nLogFile "/run/proxy.log"\n' >/run/proxy.conf; systemd-run tinyproxy -d -c /run/proxy.conf`)
		h.master.await("cat /run/proxy.log", "accepting connections")
		s.Write(s.Path("states", "join.sls"), h.master.run("saltgate ca token --salt-state"))
		// Only the proxy knows the name.
		h.minion.run("echo 127.0.0.1 localhost >/etc/hosts")
		out := h.minion.run("https_proxy=http://127.0.0.1:8888 salt-call --local --file-root /lab/states state.apply join")
		s.WantIn("the state's output", out, "A master has heard")
		s.WantIn("a ping", h.master.run(ping), answered)
		s.WantIn("a second setup, which is told of no proxy", h.minion.run("saltgate-shim setup"), "A master has heard")
		s.WantIn("a ping", h.master.run(ping), answered)
		h.minion.run("echo 127.0.0.1 localhost salt.example.com >/etc/hosts")
	})
	s.Step("as cloud-init's command", func() {
		leave()
		s.Write(s.Path("user-data"), h.master.run("saltgate ca token --cloud-init"))
		const runcmd = `/salt/bin/python3 -c 'import yaml; print(*yaml.safe_load(open("/lab/user-data"))["runcmd"])' | sh`
		s.WantIn("its output", h.minion.run(runcmd), "A master has heard")
		s.WantIn("a ping", h.master.run(ping), answered)
	})
}

// startCentre runs the README's first block, and returns the line that it prints.
func (h hosts) startCentre() string {
	lines := strings.Split(h.master.run(h.readmeBlocks()[0]), "\n")
	return lines[len(lines)-1]
}
