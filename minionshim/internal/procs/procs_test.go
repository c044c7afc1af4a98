package procs

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"
)

const dialVariable = "PROCS_TEST_DIAL"

// TestMain lets the test run itself as a process that holds a connection until its input ends.
func TestMain(m *testing.M) {
	address := os.Getenv(dialVariable)
	if address == "" {
		os.Exit(m.Run())
	}
	conn, err := net.Dial("tcp", address) //nolint:gosec // the test's own listener
	if err == nil {
		_, _ = io.Copy(io.Discard, os.Stdin)
		conn.Close()
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// startDialler returns a child that has connected, the other end of its connection, and a function that ends it.
func startDialler(t *testing.T, listener net.Listener, inherited ...*os.File) (pid int, conn net.Conn, end func()) {
	program, err := os.Executable()
	check(t, err)
	child := exec.CommandContext(t.Context(), program)
	child.Env, child.ExtraFiles = append(os.Environ(), dialVariable+"="+listener.Addr().String()), inherited
	input, err := child.StdinPipe()
	check(t, err)
	check(t, child.Start())
	conn, err = listener.Accept()
	check(t, err)
	end = sync.OnceFunc(func() { check(t, errors.Join(input.Close(), child.Wait(), conn.Close())) })
	return child.Process.Pid, conn, end
}

func TestTheLineageStartsWithWhoeverDialled(t *testing.T) {
	for name, address := range map[string]string{"IPv4": "127.0.0.1:0", "IPv6": "[::1]:0"} {
		t.Run(name, func(t *testing.T) {
			pid, conn, end := startDialler(t, listen(t, address))
			lineage, err := Lineage(conn, nil)
			check(t, err)
			if len(lineage) < 2 || lineage[0].PID != pid || lineage[1].PID != os.Getpid() || !lineage[0].Alive() {
				t.Errorf("got %v, want %d and then %d", lineage, pid, os.Getpid())
			}
			end()
			if lineage[0].Alive() {
				t.Error("it is alive after its end")
			}
		})
	}
}

func TestAnInheritedConnectionIsTheParents(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("Salt forks only on Linux")
	}
	listener := listen(t, "127.0.0.1:0")
	own, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addrPort(listener.Addr())))
	check(t, err)
	defer own.Close()
	conn, err := listener.Accept()
	check(t, err)
	defer conn.Close()
	file, err := own.File()
	check(t, err)
	defer file.Close()
	child, _, end := startDialler(t, listener, file)
	defer end()

	lineage, err := Lineage(conn, []int{child})
	check(t, err)
	if lineage[0].PID != os.Getpid() {
		t.Errorf("got %v, want %d and not its child %d", lineage, os.Getpid(), child)
	}
}
