package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// container is a throw-away copy of a root directory under a real systemd. It has only loopback.
type container struct {
	*lab.Lab
	pid string // of its systemd
}

// boot takes a directory, the root to copy, a name for its cgroups, and flags of systemd-nspawn. The
// overlay lives in a mount namespace of its own, and goes with it.
const boot = `set -e
dir=$1 lower=$2 name=$3; shift 3
for tree in /sys/fs/cgroup /sys/fs/cgroup/systemd /sys/fs/cgroup/unified; do
	if [ -e $tree/cgroup.procs ]; then mkdir $tree/$name; echo $$ >$tree/$name/cgroup.procs; fi
done
mkdir $dir; mount -t tmpfs none $dir; cd $dir; mkdir upper work root
mount -t overlay none -o lowerdir=$lower,upperdir=upper,workdir=work root
rm -rf root/etc/salt root/etc/saltgate root/var/lib/saltgate* root/etc/systemd/system/*.wants
echo 127.0.0.1 localhost salt.example.com >root/etc/hosts
exec systemd-nspawn -q -D root -M $name --register=no --keep-unit --link-journal=no --resolv-conf=off \
	--console=pipe "$@" --boot -- --unit=basic.target`

// newContainer shows it the lab's directory as /lab, and those of dist and Salt. With a
// neighbour, it shares that one's loopback.
func newContainer(t *testing.T, l *lab.Lab, root, dist string, neighbour *container) *container {
	name, network := filepath.Base(l.Dir)+"a", "--private-network"
	if neighbour != nil {
		name, network = name+"b", "--network-namespace-path=/proc/"+neighbour.pid+"/ns/net"
	}
	nspawn := l.Daemon(name, "unshare", "--mount", "sh", "-c", boot, "boot", l.Path(name), root, name, network,
		"--bind-ro="+dist+":/root/dist", "--bind-ro="+l.Dir+":/lab:norbind",
		"--bind-ro="+filepath.Dir(l.Salts[0].Dir)+":/salt:norbind").Start()
	c := &container{Lab: l}
	t.Cleanup(func() {
		if pid, _ := strconv.Atoi(c.pid); pid > 0 && nspawn.Running() {
			if t.Failed() {
				t.Log(c.try("journalctl --no-pager -n 60 -u 'salt*' -u haproxy").Out)
			}
			_ = syscall.Kill(pid, syscall.SIGKILL) // which ends all of its processes
			nspawn.Wait()
		}
		l.Try("find", "/sys/fs/cgroup", "-depth", "-type", "d", "-regex", ".*/"+name+`\(/.*\)?`, "-delete")
	})
	l.Until("the container has booted", func() error {
		if !nspawn.Running() {
			labtest.Skip(t, "this machine boots no container: "+nspawn.Log())
		}
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", nspawn.PID()))
		for pid := range strings.FieldsSeq(string(children)) {
			if command, _ := os.ReadFile("/proc/" + pid + "/comm"); string(command) == "systemd\n" {
				c.pid = pid
			}
		}
		return lab.Unless(c.pid != "" && c.try("systemctl is-active basic.target").Status == 0, "it has not: %s", nspawn.Log())
	})
	return c
}

func (c *container) shell(script string) []string {
	return []string{
		"nsenter", "--target", c.pid, "--all",
		"env", "-i", "-C", "/root", "HOME=/root", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"bash", "-ec", script,
	}
}

func (c *container) try(script string) lab.Result { return c.Try(c.shell(script)...) }

func (c *container) run(script string) string {
	c.Helper()
	return c.Run(c.shell(script)...)
}

// await runs script until it prints want.
func (c *container) await(script, want string) {
	c.Helper()
	c.Until(script+" prints "+want, func() error {
		r := c.try(script)
		return lab.Unless(strings.Contains(strings.ToLower(r.Out), strings.ToLower(want)), "%s", cmp.Or(r.Out, r.Err))
	})
}

// installSalt leaves what Salt's own package would: its programs, and a running service.
func (c *container) installSalt(role, config string) {
	installed := c.Salts[0]
	launcher := "/salt/" + filepath.Base(installed.Dir)
	// The scripts of a virtual environment name its Python by a path that the container may lack, such as one in /tmp.
	if _, err := os.Stat(filepath.Join(installed.Dir, "..", "pyvenv.cfg")); err == nil {
		launcher += "/python3 " + launcher
	}
	c.run(fmt.Sprintf(`mkdir -p /etc/salt /opt/saltstack; ln -sT /salt /opt/saltstack/salt; printf %[2]q >/etc/salt/%[1]s
for name in salt salt-call salt-%[1]s; do
	printf '#!/bin/sh\nexec %[3]s/%%s -c /etc/salt "$@"\n' $name >/usr/local/bin/$name; chmod +x /usr/local/bin/$name
done
printf '[Service]\nExecStart=/usr/local/bin/salt-%[1]s\n' >/etc/systemd/system/salt-%[1]s.service
systemctl start salt-%[1]s`, role, config, launcher))
}
