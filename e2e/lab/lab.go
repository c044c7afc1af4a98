// Package lab runs a whole installation as real processes on loopback, for the
// tests and the demo. It is never part of the product.
package lab

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Patience bounds every wait. It is far above what any step takes.
const Patience = 120 * time.Second

// T is the part of testing.T that a lab needs.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Lab is one installation.
type Lab struct {
	T
	Programs
	Dir string
	URL string // that shims dial

	Centre   *Process
	CADir    string
	CAAddr   string
	NATSAddr string
	Gateways []*Gateway
	Masters  []*Master
	Minions  []*Minion

	routes []string // of the NATS cluster

	mu        sync.Mutex
	processes []*Process
	claims    []net.PacketConn
}

// New returns an empty lab, which ends with t.
func New(t T, programs Programs) *Lab {
	t.Helper()
	dir, err := os.MkdirTemp("", "sg") // short, for Salt's Unix sockets
	l := &Lab{T: t, Programs: programs, Dir: dir, CADir: filepath.Join(dir, "centre")}
	l.Check(err)
	l.Salts = slices.Clone(l.Salts) // a test may change its own
	l.URL, l.CAAddr, l.NATSAddr = "https://"+l.Addr(), l.Addr(), l.Addr()
	t.Cleanup(l.close)
	return l
}

func (l *Lab) close() {
	for _, p := range l.processes {
		p.Kill()
	}
	for _, claim := range l.claims {
		claim.Close()
	}
	for _, p := range l.processes {
		if log := p.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			l.Errorf("%s crashed or raced:\n%s", p.Name, log[max(0, len(log)-8000):])
		}
	}
	if l.Failed() {
		for _, p := range l.processes[:min(len(l.processes), 30)] {
			if lines := strings.SplitAfter(p.Log(), "\n"); len(lines) > 1 {
				l.Logf("the end of the log of %s:\n%s", p.Name, strings.Join(lines[max(0, len(lines)-20):], ""))
			}
		}
		if os.Getenv("SALTGATE_E2E_KEEP") != "" {
			l.Logf("kept %s", l.Dir)
			return
		}
	}
	_ = os.RemoveAll(l.Dir)
}

// Check ends the test on an error.
func (l *Lab) Check(err error) {
	l.Helper()
	if err != nil {
		l.Fatalf("%v", err)
	}
}

// Ports lie below the ephemeral range, so none is taken while its owner restarts.
var nextPort atomic.Int64

func init() { nextPort.Store(rand.Int64N(10_000)) } //nolint:gosec // keeps labs that run at once apart

// Port returns a free port, with a free one below it.
func (l *Lab) Port() int {
	for range 1000 {
		port := 10_001 + 2*int(nextPort.Add(1)%10_000)
		// Holding the same number in UDP keeps it from the labs of other processes.
		claim, err := net.ListenPacket("udp", loopback(port)) //nolint:noctx // it cannot wait
		if err != nil {
			continue
		}
		if free(port) && free(port-1) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.claims = append(l.claims, claim)
			return port
		}
		claim.Close()
	}
	l.Fatalf("no port is free")
	return 0
}

func free(port int) bool {
	listener, err := net.Listen("tcp", loopback(port)) //nolint:noctx // it is closed at once
	return err == nil && listener.Close() == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Addr returns a free address.
func (l *Lab) Addr() string { return loopback(l.Port()) }

// Path returns a path in the lab's directory.
func (l *Lab) Path(parts ...string) string { return filepath.Join(l.Dir, filepath.Join(parts...)) }

// Write creates a file and its directories. A master that runs as another user can read them.
func (l *Lab) Write(path, content string) {
	l.Helper()
	l.Check(os.MkdirAll(filepath.Dir(path), 0o755))     //nolint:gosec // see above
	l.Check(os.WriteFile(path, []byte(content), 0o644)) //nolint:gosec // see above
}

// Until waits for check to return nil, and ends the test with its last error.
func (l *Lab) Until(what string, check func() error) {
	l.Helper()
	for started := time.Now(); ; time.Sleep(min(50*time.Millisecond+time.Since(started)/5, time.Second)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(started) > Patience {
			l.Fatalf("gave up waiting until %s: %v", what, err)
		}
	}
}

// Unless returns an error unless ok, for Until.
func Unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Decode reads a program's JSON.
func Decode[V any](l *Lab, text string) (v V) {
	l.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		l.Fatalf("%v in %.500q", err, text)
	}
	return v
}
