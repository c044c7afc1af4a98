//go:build !windows

package service

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// host is a root directory whose service manager is a double, which notes its arguments.
// The real systemd is in e2e.
type host struct {
	*testing.T
	root string
	shim Shim
}

func newHost(t *testing.T) host {
	h := host{T: t, root: t.TempDir()}
	h.shim = Shim{Program: h.put("download/shim", "v1"), Dir: `/var/my "100%" $shim & co`, Writes: []string{"/etc/salt"}}
	const double = `#!/bin/sh
cd "$(dirname "$0")/.."
case $1 in
print) exec test -e loaded ;;
bootstrap) touch loaded ;;
bootout) rm loaded ;;
esac
echo "$1" >>calls
`
	h.put("bin/systemctl", double)
	t.Setenv("PATH", filepath.Dir(h.put("bin/launchctl", double))+":"+os.Getenv("PATH"))
	return h
}

func (h host) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h host) put(name, text string) string {
	path := filepath.Join(h.root, name)
	h.check(errors.Join(makeParent(path), os.WriteFile(path, []byte(text), 0o700)))
	return path
}

func (h host) read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func (h host) wantCalls(want string) {
	h.Helper()
	if got := strings.Join(strings.Fields(h.read(filepath.Join(h.root, "calls"))), " "); got != want {
		h.Errorf("the manager was told %q, want %q", got, want)
	}
	h.put("calls", "")
}

func TestSystemdGetsAUnitAndThenThePackageTakesOver(t *testing.T) {
	h := newHost(t)
	d := systemd{h.root}
	if err := (Service{d}).Install(t.Context(), h.shim); err == nil || !strings.Contains(err.Error(), "does not run systemd") {
		t.Errorf("with no systemd: %v", err)
	}
	if err := d.Uninstall(t.Context()); !errors.Is(err, errNotInstalled) {
		t.Errorf("with no unit: %v", err)
	}

	h.put("run/systemd/system/any", "")
	h.check(d.Install(t.Context(), h.shim))
	h.wantCalls("daemon-reload reenable restart")
	for _, want := range []string{
		`"run" "--dir" "/var/my \"100%%\" $$shim & co"` + "\n", `"-/etc/salt"`, "Type=notify", "ProtectSystem=strict",
	} {
		if !strings.Contains(h.read(d.unit()), want) {
			t.Errorf("the unit lacks %s:\n%s", want, h.read(d.unit()))
		}
	}
	if h.read(d.program()) != "v1" || h.read(d.link()) != "v1" {
		t.Error("the service has no copy of the program")
	}

	h.put("usr/lib/systemd/system/saltgate-shim.service", packagedUnit)
	h.check(d.Install(t.Context(), h.shim))
	if exists(d.unit()) || exists(d.link()) || !strings.Contains(h.read(d.dropIn()), "ExecStart=\nExecStart=\""+d.program()) {
		t.Errorf("the package's unit is hidden, or has the drop-in:\n%s", h.read(d.dropIn()))
	}
	h.check(d.Uninstall(t.Context()))
	h.wantCalls("daemon-reload reenable restart disable daemon-reload")
	if exists(d.dropIn()) {
		t.Error("the drop-in stays")
	}
}

func TestLaunchdInstallsUpgradesAndUninstalls(t *testing.T) {
	h := newHost(t)
	l := launchd{h.root}
	h.check(l.Install(t.Context(), h.shim))
	h.wantCalls("bootstrap")
	var plist struct {
		Arguments []string `xml:"dict>array>string"`
	}
	h.check(xml.Unmarshal([]byte(h.read(l.plist())), &plist))
	if want := []string{
		l.program(),
		"run",
		"--dir",
		h.shim.Dir,
		"--log-file",
		h.shim.Dir + "/shim.log",
	}; !slices.Equal(
		plist.Arguments,
		want,
	) {
		t.Errorf("it runs %q, want %q", plist.Arguments, want)
	}

	h.put("download/shim", "v2")
	h.check(l.Install(t.Context(), h.shim))
	h.wantCalls("bootout bootstrap")
	if h.read(l.program()) != "v2" {
		t.Error("the program is not upgraded")
	}

	h.check(l.Uninstall(t.Context()))
	h.wantCalls("bootout")
	if !errors.Is(l.Uninstall(t.Context()), errNotInstalled) {
		t.Error("it is still installed")
	}
}

func TestTheServiceKeepsToOneShim(t *testing.T) {
	h := newHost(t)
	v, second := Service{launchd{h.root}}, h.shim
	h.shim.Config, second.Dir = "/etc/my.yaml", "/second"
	h.check(v.Install(t.Context(), h.shim))
	if err := v.Install(t.Context(), second); err == nil || !strings.Contains(err.Error(), h.shim.Dir) {
		t.Errorf("a second shim got %v", err)
	}
	if was, err := v.Installed(); err != nil || was.Dir != h.shim.Dir || was.Config != h.shim.Config {
		t.Errorf("it remembers %+v, %v", was, err)
	}
	h.check(v.Uninstall(t.Context()))
	h.check(v.Install(t.Context(), second))
}

func TestAReleasedRecordOpens(t *testing.T) {
	h := newHost(t)
	h.put("etc/saltgate/shim-service.json", `{"version": 1, "dir": "/var/lib/saltgate-shim", "config": "/etc/my.yaml"}`)
	if was, err := (Service{systemd{h.root}}).Installed(); err != nil || was.Dir != "/var/lib/saltgate-shim" || was.Config != "/etc/my.yaml" {
		t.Errorf("it reads %+v, %v", was, err)
	}
}

func TestTheAdoptionStatesUnitCanBeReplaced(t *testing.T) {
	if text, err := os.ReadFile("../../../deploy/salt/saltgate/saltgate-shim.service.jinja"); !strings.HasPrefix(string(text), unitMark) {
		t.Errorf("it does not start with %q: %v", unitMark, err)
	}
}

func TestAManagersRefusalIsShown(t *testing.T) {
	h := newHost(t)
	h.put("bin/launchctl", "#!/bin/sh\necho Operation not permitted\nexit 1\n")
	if err := (launchd{h.root}).Install(t.Context(), h.shim); err == nil || !strings.Contains(err.Error(), "Operation not permitted") {
		t.Errorf("got %v", err)
	}
}

func TestASecondShimIsDescribedWithoutTheFirstOnesConfig(t *testing.T) {
	h := newHost(t)
	d := systemd{h.root}
	h.put("usr/lib/systemd/system/"+name+".service", packagedUnit)
	installed := Record{Dir: "/var/first", Config: "/etc/first.yaml"}
	if got := d.Describe(installed.Keeping(Shim{Dir: installed.Dir})); !strings.Contains(got, installed.Config) {
		t.Errorf("an upgrade would lose the file:\n%s", got)
	}
	if got := d.Describe(installed.Keeping(Shim{Dir: "/var/second"})); strings.Contains(got, "--config") || !strings.Contains(got, "[Install]") {
		t.Errorf("want a whole unit with no --config, got:\n%s", got)
	}
}
