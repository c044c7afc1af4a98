//go:build linux

// Package doctor injects faults, and checks that the doctors name them.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const (
	// outerNamespaces holds those of the process that started this one, if one did.
	outerNamespaces = "SALTGATE_E2E_OUTER_NAMESPACES"
	centreAddress   = "192.0.2.1"
)

// noNamespaces says why tests cannot have networks of their own, or is "".
var noNamespaces string

// TestMain runs the tests again in network and mount namespaces of their own, so
// that no route, rule or mount is the machine's, and all end with the processes.
func TestMain(m *testing.M) {
	setUp := fmt.Sprintf("ip link set lo up && ip address add %s/32 dev lo", centreAddress)
	if outer := os.Getenv(outerNamespaces); outer != "" {
		if strings.Contains(outer, namespace("net")) || strings.Contains(outer, namespace("mnt")) {
			os.Exit(exitStatus(fmt.Errorf("%s is set, and these are still the machine's namespaces", outerNamespaces)))
		}
		if err := exec.Command("sh", "-c", setUp).Run(); err != nil {
			os.Exit(exitStatus(err))
		}
		os.Exit(labtest.Main(m))
	}
	trial := setUp + " && ip link add name eth0 type veth peer name eth1 && nft add table inet trial && " +
		"nsenter --version && mount --bind /dev/null /etc/resolv.conf"
	if out, err := exec.Command("unshare", "--net", "--mount", "sh", "-c", trial).CombinedOutput(); err != nil {
		noNamespaces = fmt.Sprintf("namespaces need root, unshare, nsenter, mount, ip and nft: %v: %s", err, out)
		os.Exit(labtest.Main(m))
	}
	os.Exit(exitStatus(runInside()))
}

func namespace(kind string) string {
	name, _ := os.Readlink("/proc/self/ns/" + kind) // "" is in every text, which fails closed
	return name
}

func runInside() error {
	scratch, err := os.MkdirTemp("", "sgbin")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	bin := cmp.Or(os.Getenv("SALTGATE_E2E_BIN"), scratch)
	if _, err := lab.Build(context.Background(), bin); err != nil { // while modules can still be fetched
		return err
	}
	runtime.LockOSThread()                                                              // the signal below comes when this thread ends
	cmd := exec.Command("unshare", append([]string{"--net", "--mount"}, os.Args...)...) //nolint:gosec // this very test
	cmd.Env = append(os.Environ(), "SALTGATE_E2E_BIN="+bin, outerNamespaces+"="+namespace("net")+namespace("mnt"))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

func exitStatus(err error) int {
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}
