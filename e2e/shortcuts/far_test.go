package shortcuts

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const (
	oneWay     = 100 * time.Millisecond
	smallFiles = 20
	farEvents  = 120
)

// delayed returns the address of a relay to address, which holds all bytes back.
func delayed(l *lab.Lab, address string) string {
	listener, err := net.Listen("tcp", l.Addr())
	l.Check(err)
	ctx, stop := context.WithCancel(context.Background())
	var all sync.WaitGroup
	all.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", address)
			if err != nil {
				near.Close()
				continue
			}
			context.AfterFunc(ctx, func() { near.Close() })
			all.Go(func() { copyLate(near, far) })
			all.Go(func() { copyLate(far, near) })
		}
	})
	l.Cleanup(func() {
		listener.Close()
		stop()
		all.Wait()
	})
	return listener.Addr().String()
}

func copyLate(to, from net.Conn) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 256)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer close(pieces)
	writer.Go(func() {
		defer to.Close()
		for p := range pieces {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // the other direction finds that it has ended
		}
	})
	for {
		data := make([]byte, 32<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		pieces <- piece{data[:n], time.Now().Add(oneWay)}
	}
}

// farSite has a far minion, and two masters that differ. The second takes no shortcuts.
type farSite struct {
	*lab.Lab
	t       *testing.T
	minion  *lab.Minion
	metrics string
}

// calls returns how many the shim makes during do.
func (s farSite) calls(do func()) int {
	count := func() int {
		_, rest, _ := strings.Cut(s.Fetch("http://"+s.metrics+"/metrics"), "\nsaltgate_gateway_calls_total ")
		n, err := strconv.Atoi(strings.Fields(rest)[0])
		s.Check(err)
		return n
	}
	before := count()
	do()
	return count() - before
}

// apply gives a master new files, and checks that its next job puts those on the minion.
func (s farSite) apply(m *lab.Master) (calls int) {
	want := map[string]string{}
	for i := range smallFiles {
		name := strconv.Itoa(i)
		want[name] = rand.Text()
		s.Write(filepath.Join(m.Files(), "app", name), want[name])
	}
	calls = s.calls(func() { m.Command("-t", "100", s.minion.ID, "state.apply", "app") })
	for name, content := range want {
		if got, err := os.ReadFile(filepath.Join(s.minion.Dir, "app", name)); string(got) != content {
			s.t.Errorf("after a job of %s, file %s has %q, %v", m.ID, name, got, err)
		}
	}
	return calls
}

func TestAFarMinionGetsTheSameInFewerRoundTrips(t *testing.T) {
	labtest.NeedLong(t)
	l := labtest.NewReal(t)
	l.StartCA()
	s := farSite{Lab: l, t: t, metrics: l.Addr()}
	gateway := l.AddGateway("--metrics-listen", s.metrics)
	quick, plain := l.NewMaster(labtest.Fleet), l.NewMaster(labtest.Fleet)
	sls := fmt.Sprintf("{%% for i in range(%d) %%}\n{{ opts.root_dir }}/app/{{ i }}:\n"+
		"  file.managed: [source: 'salt://app/{{ i }}', makedirs: True]\n{%% endfor %%}\n", smallFiles)
	for _, m := range []*lab.Master{quick, plain} {
		l.Write(filepath.Join(m.Files(), "app.sls"), sls)
		for i := range smallFiles {
			l.Write(filepath.Join(m.Files(), "app", strconv.Itoa(i)), "")
		}
	}
	quick.Start()
	plain.Start("--no-shortcuts")
	s.minion = l.NewMinion(labtest.Fleet, "far", "").Join("--url", "https://"+delayed(l, gateway.Addr)).Start()
	l.Settle()

	for range 2 {
		with, without := s.apply(quick), s.apply(plain)
		t.Logf("%d calls with shortcuts, and %d without", with, without)
		if with > without/2 || without < 3*smallFiles {
			t.Errorf("a state took %d calls with shortcuts, and %d without", with, without)
		}
	}

	for _, size := range []int{6 << 20, 6<<20 + 1} {
		content, to := make([]byte, size), l.Path("copy")
		rand.Read(content)
		l.Write(filepath.Join(quick.Files(), "large"), string(content))
		quick.Command("-t", "100", s.minion.ID, "cp.get_file", "salt://large", to)
		if got, err := os.ReadFile(to); !slices.Equal(got, content) {
			t.Errorf("a file of %d bytes came as another of %d: %v", size, len(got), err)
		}
	}

	buses := []*lab.Events{quick.ListenWithCopies(), plain.ListenWithCopies()}
	// With a preload the job sends each event itself. The daemon would send them in any order.
	l.Write(filepath.Join(quick.Files(), "fire.sls"), fmt.Sprintf(
		"{%% for i in range(%d) %%}{%% do salt['event.send']('far/event', {'n': i}, {'now': 1}) %%}{%% endfor %%}", farEvents))
	calls := s.calls(func() {
		jid := quick.Async(s.minion.ID, "state.apply", "fire")
		for _, bus := range buses {
			bus.Await("salt/job/" + jid + "/ret/")
			events := bus.Tagged("far/event")
			for i, event := range events {
				if n, _ := event.Get("data").Get("n").Int(); n != int64(i) {
					t.Fatalf("event %d came in place %d", n, i)
				}
			}
			if len(events) != farEvents {
				t.Errorf("%d events came before their job's return", len(events))
			}
		}
	})
	if calls >= farEvents {
		t.Errorf("the events took %d calls", calls)
	}
}
