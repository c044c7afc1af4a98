//go:build unix

package standin

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab/salts"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// patience bounds every wait. Real Salt starts slowly on a busy machine.
const patience = 2 * time.Minute

// programs runs one of Salt's programs or its stand-in, as Main does.
type programs func(ctx context.Context, argv []string, stdout, stderr io.Writer) int

// realSalt returns an installed Salt and its release line, such as "3008".
func realSalt(t *testing.T) (programs, string) {
	t.Helper()
	installed := salts.Need(t)[0]
	run := func(ctx context.Context, argv []string, stdout, stderr io.Writer) int {
		return execSalt(ctx, slices.Concat([]string{filepath.Join(installed.Dir, argv[0])}, argv[1:]), stdout, stderr)
	}
	return run, installed.Line()
}

func execSalt(ctx context.Context, argv []string, stdout, stderr io.Writer) int {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdout, stderr, 5*time.Second
	// Salt forks, so its own process group is what must end.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Run(); cmd.ProcessState == nil {
		_, _ = fmt.Fprintln(stderr, err)
	}
	return cmd.ProcessState.ExitCode()
}

// host is a configuration directory and the programs that use it.
type host struct {
	dir string
	run programs
}

func newHost(t *testing.T, run programs, role, config string) host {
	t.Helper()
	// t.TempDir is too long for the path of a Unix socket.
	dir, err := os.MkdirTemp("", "salt") //nolint:usetesting // see above
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	me, err := user.Current()
	check(t, err)
	h := host{dir, run}
	h.write(t, role, "root_dir: "+dir+"\nuser: "+me.Username+
		"\npki_dir: /pki\ncachedir: /cache\nsock_dir: /sock\nenable_fqdns_grains: False\n"+strings.ReplaceAll(config, "$DIR", dir))
	key, err := os.ReadFile(filepath.Join("testdata", "throwaway-"+role+".pem"))
	check(t, err)
	h.write(t, "pki/"+role+".pem", string(key))
	_, err = ownKey(h.path("pki"), role)
	check(t, err)
	return h
}

func (h host) path(name string) string { return filepath.Join(h.dir, name) }

func (h host) write(t *testing.T, name, content string) {
	t.Helper()
	check(t, writeFile(h.path(name), []byte(content)))
}

// daemon runs a program until the test ends or stop is called.
func (h host) daemon(t *testing.T, name string) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	var output bytes.Buffer
	var running sync.WaitGroup
	running.Go(func() { h.run(ctx, []string{name, "-c", h.dir, "-l", "warning"}, &output, &output) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(func() {
		stop()
		if t.Failed() {
			t.Logf("%s said:\n%s", name, &output)
		}
	})
	return stop
}

// command returns what a program printed, and its exit status.
func (h host) command(t *testing.T, name string, args ...string) (string, int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	status := h.run(ctx, append([]string{name, "-c", h.dir, "--out=json", "--out-indent=-1"}, args...), &stdout, &stderr)
	if stderr.Len() > 0 {
		t.Logf("%s %q said: %s", name, args, &stderr)
	}
	return strings.TrimSpace(stdout.String()), status
}

func (h host) expect(t *testing.T, want string, wantStatus int, name string, args ...string) {
	t.Helper()
	if got, status := h.command(t, name, args...); got != want || status != wantStatus {
		t.Errorf("%s %q\n got status %d: %s\nwant status %d: %s", name, args, status, got, wantStatus, want)
	}
}

// site is a running master, and all that its event bus has said.
type site struct {
	host
	conf saltconf.Master
	stop func()

	mu     sync.Mutex
	events []salt.Event
}

// greeting is served in two chunks, and is not UTF-8.
const greeting = "hello, \xff\x00 and a second chunk\n"

func newSite(t *testing.T, run programs) *site {
	t.Helper()
	request, publish := listen(t), listen(t)
	s := &site{host: newHost(t, run, "master", fmt.Sprintf(`interface: 127.0.0.1
ret_port: %d
publish_port: %d
worker_threads: 3
gather_job_timeout: 60
file_buffer_size: 16
file_roots: {base: [$DIR/files]}
pillar_roots: {base: [$DIR/pillar]}
`, port(request), port(publish)))}
	request.Close()
	publish.Close()
	s.write(t, "files/greeting", greeting)
	s.write(t, "pillar/top.sls", "base:\n  'web*': [web]\n")
	s.write(t, "pillar/web.sls", "motto: salt\nports: [80, 443]\n")
	var err error
	s.conf, err = saltconf.LoadMaster(s.dir)
	check(t, err)
	s.start(t)
	return s
}

func (s *site) start(t *testing.T) {
	t.Helper()
	s.stop = s.daemon(t, "salt-master")
	reply, err := exchange(t.Context(), s.conf.RequestAddr, salt.Ping(), patience)
	if err != nil || lookup(reply, "cmd").Text() != "ping" {
		t.Fatalf("the master answered a ping with %q, %v", reply, err)
	}
	var bus net.Conn
	eventually(t, "the event socket", func() bool {
		bus, err = new(net.Dialer).DialContext(t.Context(), s.conf.EventNetwork, s.conf.EventAddr)
		return err == nil
	})
	var reader sync.WaitGroup
	t.Cleanup(func() { bus.Close(); reader.Wait() })
	reader.Go(func() {
		for r := bufio.NewReader(bus); ; {
			event, err := salt.ReadEvent(r)
			if err != nil {
				return
			}
			s.mu.Lock()
			s.events = append(s.events, event)
			s.mu.Unlock()
		}
	})
}

// await returns the first event whose tag matches glob and which has fields.
func (s *site) await(t *testing.T, glob string, fields ...salt.Field) (event salt.Event) {
	t.Helper()
	eventually(t, "the event "+glob+" "+toJSON(dict(fields...)), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, event = range s.events {
			differs := func(f salt.Field) bool { return toJSON(lookup(event.Data, f.Key)) != toJSON(f.Value) }
			if target.Glob(glob, event.Tag) && !slices.ContainsFunc(fields, differs) {
				return true
			}
		}
		return false
	})
	return event
}

// newMinion configures the minion web1 for the master at addr.
func newMinion(t *testing.T, run programs, addr string) host {
	t.Helper()
	_, port, err := net.SplitHostPort(addr)
	check(t, err)
	return newHost(t, run, "minion", `id: web1
master: 127.0.0.1
master_port: `+port+`
grains: {role: web}
acceptance_wait_time: 1
random_reauth_delay: 1
recon_default: 100
recon_max: 500
`)
}

// enrol starts a minion and accepts its key.
func (s *site) enrol(t *testing.T, minion host) {
	t.Helper()
	minion.daemon(t, "salt-minion")
	s.await(t, "salt/auth", text("act", "pend"), text("id", "web1"))
	s.expectKeys(t, pending, `["web1"]`)
	s.expect(t, keyChange("accepted", pending, "web1"), 0, "salt-key", "-y", "-a", "web1")
	s.await(t, "salt/key", text("id", "web1"))
	s.await(t, "salt/minion/web1/start")
	s.reach(t)
}

// reach waits until web1 gets jobs: a PUB socket drops those sent earlier.
func (s *site) reach(t *testing.T) {
	t.Helper()
	s.settle(t, `true`, "test.ping")
}

// hurry runs salt so that it soon gives up on a silent minion.
func (s *site) hurry(t *testing.T, args ...string) (string, int) {
	t.Helper()
	s.write(t, "master.d/hurry.conf", "gather_job_timeout: 1\n")
	defer s.write(t, "master.d/hurry.conf", "")
	return s.command(t, "salt", append([]string{"-t", "1"}, args...)...)
}

// settle repeats a job until web1 returns want.
func (s *site) settle(t *testing.T, want string, args ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s from %q", want, args), func() bool {
		out, _ := s.hurry(t, append([]string{"web1"}, args...)...)
		return out == `{"web1": `+want+`}`
	})
}

// expectKeys checks one list of salt-key -L. Releases order the four differently.
func (s *site) expectKeys(t *testing.T, state, want string) {
	t.Helper()
	out, status := s.command(t, "salt-key", "-L")
	lists := mapOf(parseArg(out))
	if status != 0 || len(lists) != len(keyDirs()) || toJSON(lists.Get(state)) != want {
		t.Errorf("salt-key -L gave status %d: %s; want %s in %s", status, out, want, state)
	}
}

func keyChange(done, state, id string) string {
	return fmt.Sprintf("The following keys are going to be %s:\n{%q: [%q]}\nKey for minion %[3]s %[1]s.", done, state, id)
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	return l
}

func port(l net.Listener) int {
	addr, _ := l.Addr().(*net.TCPAddr)
	return addr.Port
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for !holds() {
		if !pause(ctx, 10*time.Millisecond) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
