package windows

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

const (
	serviceProgram = `C:\Program Files\Saltgate\saltgate-shim.exe`
	shimDir        = `C:\ProgramData\Saltgate`
)

// layout is where Salt's installer has put its programs and its data.
type layout struct{ installDir, rootDir string }

var usualLayout = layout{`C:\Program Files\Salt Project\Salt`, `C:\ProgramData\Salt Project\Salt`}

func (l layout) python() string    { return l.installDir + `\Scripts\python.exe` }
func (l layout) configDir() string { return l.rootDir + `\conf` }

// host is a Windows host with no shim yet. Its minion is a real one on Linux, for which saltdouble stands under Wine.
type host struct {
	wine
	labtest.Scenario
	*lab.Lab
	salt   layout
	master *lab.Master
	minion *lab.Minion
}

func newHost(t *testing.T, salt layout) host {
	t.Helper()
	l := labtest.NewReal(t)
	l.StartCA()
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	h := host{startWine(l), labtest.Scenario{Lab: l, Whole: t}, l, salt, l.AddMaster(), l.NewMinion(labtest.Fleet, "win1", "")}
	l.Cleanup(func() {
		if t.Failed() {
			t.Logf("shim.log:\n%s", labtest.Read(h.path(shimDir+`\shim.log`)))
		}
	})
	h.installSalt()
	l.Settle()
	return h
}

func (h host) installSalt() {
	h.Helper()
	routes := http.NewServeMux()
	routes.HandleFunc("/python", h.servePython)
	routes.HandleFunc("/start", func(http.ResponseWriter, *http.Request) {
		h.minion.Daemon.Kill() // it has outlived Wine, if that lost its power
		// Salt would take a process that is killed, and not yet reaped, for a minion that runs.
		_ = os.RemoveAll(filepath.Join(h.minion.Dir, "var", "run"))
		h.minion.Daemon.Start()
	})
	routes.HandleFunc("/stop", func(http.ResponseWriter, *http.Request) { h.minion.Daemon.Kill() })
	server := httptest.NewServer(routes)
	h.Cleanup(server.Close)

	h.Write(filepath.Join(filepath.Dir(h.path(h.salt.python())), "test.url"), server.URL)
	h.Run(h.goForWindows("build", "-o", h.path(h.salt.python()), "./e2e/windows/saltdouble")...)
	h.Check(os.MkdirAll(filepath.Dir(h.path(h.salt.configDir())), 0o700))
	h.Check(os.Symlink(h.minion.Dir, h.path(h.salt.configDir())))
	h.run("sc", "create", "salt-minion", "binpath=", `"`+h.salt.python()+`" service`)
	if h.salt != usualLayout {
		const key = `HKLM\SOFTWARE\Salt Project\Salt`
		h.run("reg", "add", key, "/f", "/v", "install_dir", "/d", h.salt.installDir)
		h.run("reg", "add", key, "/f", "/v", "root_dir", "/d", h.salt.rootDir)
	}
}

// servePython runs the real Salt's Python, and rewrites the paths in its JSON both ways.
func (h host) servePython(w http.ResponseWriter, r *http.Request) {
	onWindows := strings.ReplaceAll(h.salt.configDir(), `\`, `\\`)
	args := r.URL.Query()["arg"]
	for i := range args {
		args[i] = movePaths(args[i], onWindows, h.minion.Dir, `\\`, "/")
	}
	var stderr bytes.Buffer
	python := exec.CommandContext(r.Context(), h.minion.Salt.Python(), args...) //nolint:gosec // the shim under test asks
	python.Stdin, python.Stderr = r.Body, &stderr
	out, err := python.Output()
	if err != nil {
		http.Error(w, stderr.String(), http.StatusInternalServerError)
		return
	}
	answer := movePaths(string(out), h.minion.Dir, onWindows, "/", `\\`)
	_, _ = io.WriteString(w, answer) //nolint:gosec // no browser reads it
}

func movePaths(json, from, to, fromSeparator, toSeparator string) string {
	return regexp.MustCompile(regexp.QuoteMeta(from)+`[^"]*`).ReplaceAllStringFunc(json, func(path string) string {
		return to + strings.ReplaceAll(strings.TrimPrefix(path, from), fromSeparator, toSeparator)
	})
}

func (h host) token() string { return h.Token("--id", h.minion.ID) }

func (h host) status() minionshim.Status {
	h.Helper()
	return lab.Decode[minionshim.Status](h.Lab, h.run(serviceProgram, "status", "--json"))
}

func (h host) await(state string, is func(minionshim.Status) bool) {
	h.Helper()
	h.Until("the shim is "+state, func() error {
		s := h.status()
		return lab.Unless(is(s), "%+v", s)
	})
}

// wantServing checks that the service runs this version, and that a job gets through it.
func (h host) wantServing(version string) {
	h.Helper()
	h.await("serving", func(s minionshim.Status) bool { return s.Connected && s.MinionConnected })
	h.Want("the version that runs", h.status().Version, version)
	h.WantIn("the version that would start", h.run(serviceProgram, "--version"), version)
	h.master.AwaitPing(h.minion)
}

func (h host) wantNoService() {
	h.Helper()
	if r := h.try("reg", "query", `HKLM\SYSTEM\CurrentControlSet\Services\saltgate-shim`); r.Status == 0 {
		h.Errorf("there is a service:\n%s", r.Out)
	}
}
