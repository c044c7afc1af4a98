package labtest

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
)

// outerNamespaces holds those of the process that started this one, if one did.
const outerNamespaces = "SALTGATE_E2E_OUTER_NAMESPACES"

// NoNamespaces says why the tests have no namespaces of their own, or is "".
var NoNamespaces string

// MainInNamespaces is Main in network and mount namespaces of the tests' own, so that no route, rule or mount is the
// machine's, and all end with the processes. The shell commands setUp prepare them, and trial must work there too.
func MainInNamespaces(m *testing.M, setUp, trial string) int {
	ctx := context.Background()
	if outer := os.Getenv(outerNamespaces); outer != "" {
		if strings.Contains(outer, namespace("net")) || strings.Contains(outer, namespace("mnt")) {
			return exitStatus(fmt.Errorf("%s is set, and these are still the machine's namespaces", outerNamespaces))
		}
		if err := exec.CommandContext(ctx, "sh", "-c", setUp).Run(); err != nil {
			return exitStatus(err)
		}
		return Main(m)
	}
	if out, err := exec.CommandContext(ctx, "unshare", "--net", "--mount", "sh", "-c", setUp+" && "+trial).CombinedOutput(); err != nil {
		NoNamespaces = fmt.Sprintf("namespaces need root, unshare, nsenter, mount, ip and nft: %v: %s", err, out)
		return Main(m)
	}
	return exitStatus(runInside())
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
	runtime.LockOSThread()                                                                                           // the signal below comes when this thread ends
	cmd := exec.CommandContext(context.Background(), "unshare", append([]string{"--net", "--mount"}, os.Args...)...) //nolint:gosec // this very test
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
