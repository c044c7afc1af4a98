package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
)

func TestMainJobThroughTCP(t *testing.T) { mainJob(t, newLab(t), "direct") }

func TestMainJobThroughHTTP(t *testing.T) { mainJob(t, newLab(t), "nested", "--plain-http") }

// newLab has real Salt whenever there is one.
func newLab(t *testing.T) *lab.Lab {
	labtest.Need(t, "haproxy")
	if labtest.HasSalt() {
		return labtest.NewReal(t)
	}
	return labtest.New(t)
}

// mainJob has two masters that share nothing command three minions through HAProxy.
func mainJob(t *testing.T, l *lab.Lab, mode string, gatewayFlags ...string) {
	secret := rand.Text()
	l.SetPillar(labtest.Fleet, "secret: "+secret+"\n")
	l.StartCA()
	l.StartHAProxy(l.URL, l.AddGateway(gatewayFlags...), l.AddGateway(gatewayFlags...))
	l.AddMaster()
	l.AddMaster()
	l.AddMinions("web1", "web2", "db1")
	l.Settle()
	l.Until("both gateways are in use", func() error {
		first := l.Minions[0].Status().Gateway
		if slices.ContainsFunc(l.Minions, func(m *lab.Minion) bool { return m.Status().Gateway != first }) {
			return nil
		}
		l.Minions[0].Shim.Stop() // a slow health check had taken one out
		l.Minions[0].Shim.Start()
		l.Settle()
		return errors.New("all minions were on " + first)
	})
	for _, m := range l.Masters {
		t.Logf("%s: Salt %s", m.ID, m.Salt.Version)
	}
	for _, m := range l.Minions {
		s := m.Status()
		t.Logf("%s: Salt %s, %s TLS to %s", m.ID, m.Salt.Version, s.Mode, s.Gateway)
		if s.Mode != mode {
			t.Errorf("want %s TLS", mode)
		}
	}

	runs := 3
	if labtest.Long {
		runs = 20
	}
	for _, m := range l.Masters {
		for range runs {
			m.Ping(l.Minions...)
		}
		t.Logf("%s: %d of %[2]d runs of test.ping were answered by all %d minions", m.ID, runs, len(l.Minions))
	}
	checkLargeFile(t, l, secret)
	checkCalls(t, l, secret)
	checkSockets(t, l)
}

func checkLargeFile(t *testing.T, l *lab.Lab, secret string) {
	content := make([]byte, 20_000_000)
	rand.Read(content)
	l.Write(filepath.Join(l.Files(labtest.Fleet), "large.bin"), string(content))
	l.Write(filepath.Join(l.Files(labtest.Fleet), "deploy.sls"), fmt.Sprintf(`
%[1]s/{{ grains.id }}/large.bin:
  file.managed: [source: 'salt://large.bin', makedirs: True]
%[1]s/{{ grains.id }}/secret:
  file.managed: [contents_pillar: secret, makedirs: True]
`, l.Path("deployed")))
	if l.Real {
		got := l.Masters[1].Command("-t", "120", "*", "state.apply", "deploy")
		if len(got) != len(l.Minions) || strings.Contains(fmt.Sprint(got), `"result": false`) {
			t.Errorf("state.apply: %v", got)
		}
	} else {
		fmt.Fprintf(os.Stderr, "SKIPPED state.apply in %s: no Salt is on PATH, so stand-ins fetch the file instead\n", t.Name())
	}
	for _, m := range l.Minions {
		path := l.Path("deployed", m.ID, "large.bin")
		if l.Real {
			if got, err := os.ReadFile(l.Path("deployed", m.ID, "secret")); string(got) != secret+"\n" {
				t.Fatalf("%s got the secret %q: %v", m.ID, got, err)
			}
			t.Logf("%s: state.apply wrote the pillar's secret", m.ID)
		} else {
			l.Write(path, "")
			l.Masters[1].Command(m.ID, "cp.get_file", "salt://large.bin", path)
		}
		got, err := os.ReadFile(path)
		if !bytes.Equal(got, content) {
			t.Fatalf("%s got %d bytes that differ from the file: %v", m.ID, len(got), err)
		}
		t.Logf("%s: has the right %d bytes of salt://large.bin (sha256 %.8x)", m.ID, len(got), sha256.Sum256(got))
	}
}

func checkCalls(t *testing.T, l *lab.Lab, secret string) {
	buses := []*lab.Events{l.Masters[0].ListenWithCopies(), l.Masters[1].ListenWithCopies()}
	shown := 1 // stand-ins take no copies
	if l.Real {
		shown = len(buses)
	}
	for _, m := range l.Minions {
		if got := lab.Decode[map[string]string](l, m.Call("pillar.items")); got["secret"] != secret {
			t.Fatalf("%s has the pillar %v", m.ID, got)
		}
		tag := "myco/hello/" + m.ID
		m.Call("event.send", tag, "colour=green")
		var events []salt.Map
		l.Until("the event arrives", func() error {
			events = append(buses[0].Tagged(tag), buses[1].Tagged(tag)...)
			return lab.Unless(len(events) >= shown, "it has %d times", len(events))
		})
		events = slices.DeleteFunc(events, func(event salt.Map) bool { return event.Get("saltgate_copy") != nil })
		if len(events) == 0 {
			t.Fatalf("no master had the event of %s first", m.ID)
		}
		data, _ := salt.ParseMap(events[0].Get("data"))
		if len(events) != 1 || events[0].Get("id").Text() != m.ID || data.Get("colour").Text() != "green" {
			t.Fatalf("%s fired %q", m.ID, events)
		}
		t.Logf("%s: salt-call pillar.items has the secret, and one master had event.send first", m.ID)
	}
}

func checkSockets(t *testing.T, l *lab.Lab) {
	if _, err := os.Stat("/proc/net/tcp"); err != nil {
		labtest.Skip(t, "sockets are read from Linux's /proc")
	}
	for _, m := range l.Minions {
		var outward []string
		for _, s := range append(socketsOf(t, m.Shim), socketsOf(t, m.Daemon)...) {
			own := func(port uint16) bool { return int(port) == m.Port || int(port) == m.Port-1 }
			if !s.listening && !own(s.local.Port()) && !own(s.remote.Port()) {
				outward = append(outward, "https://"+s.remote.String())
			}
		}
		if len(outward) != 1 || outward[0] != l.URL {
			t.Fatalf("%s and its shim are connected to %v, and the balancer is %s", m.ID, outward, l.URL)
		}
		t.Logf("%s: exactly one connection leaves the minion and its shim, to the balancer", m.ID)
	}
	for _, m := range l.Masters {
		ports := map[string]bool{}
		for _, s := range append(socketsOf(t, m.Daemon), socketsOf(t, m.Bridge)...) {
			if s.listening {
				ports[s.local.String()] = true
				if !s.local.Addr().IsLoopback() {
					t.Fatalf("%s listens on %s", m.ID, s.local)
				}
			}
		}
		if len(ports) != 2 {
			t.Fatalf("%s and its bridge listen on %v", m.ID, ports)
		}
		t.Logf("%s: it and its bridge listen on %d ports, all on loopback", m.ID, len(ports))
	}
}
