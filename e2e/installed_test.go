package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const (
	module = "github.com/saltgate/saltgate"
	// packaged is the version of the packages under test.
	packaged = "v0.0.1"
)

// dist runs `make dist` for this machine.
func dist(l *lab.Lab, tree, version, out string) {
	l.Helper()
	l.Run(
		"env", "SOURCE_DATE_EPOCH=1700000000", "make", "-C", tree, "dist",
		fmt.Sprintf("DIST=-targets linux/%s -version %s -out %s", runtime.GOARCH, version, out),
	)
}

// packages is made once for all tests.
var packages struct {
	sync.Once
	dir string
}

func builtPackages(t *testing.T, l *lab.Lab) string {
	labtest.Need(t, "make", "dpkg-deb")
	packages.Do(func() { dist(l, "..", packaged, packages.dir) })
	return packages.dir
}

func deb(dir, program string) string {
	return filepath.Join(dir, fmt.Sprintf("%s_%s_%s.deb", program, packaged[1:], runtime.GOARCH))
}

func installedMainJob(t *testing.T, l *lab.Lab, bin, version string) {
	l.Saltgate, l.Shim = filepath.Join(bin, "saltgate"), filepath.Join(bin, "saltgate-shim")
	for _, program := range []string{l.Saltgate, l.Shim} {
		if got := l.Run(program, "version"); !strings.Contains(got, version) {
			t.Errorf("got %s, want %s", got, version)
		}
	}
	mainJob(t, l, "nested", "--plain-http")
}

// newInstallLab has real Salt only at full length, as the other tests of this package show the same job on it.
func newInstallLab(t *testing.T) *lab.Lab {
	if labtest.Long {
		return newLab(t)
	}
	labtest.Need(t, "haproxy")
	return labtest.New(t)
}

func TestMainJobFromDebs(t *testing.T) {
	l := newInstallLab(t)
	dir := builtPackages(t, l)
	if sums := l.Run("env", "-C", dir, "sha256sum", "--strict", "-c", "SHA256SUMS"); strings.Count(sums, ": OK") != 6 {
		t.Errorf("want an archive, a .deb and an .rpm of each program:\n%s", sums)
	}
	for _, program := range []string{"saltgate", "saltgate-shim"} {
		l.Run("dpkg-deb", "--extract", deb(dir, program), l.Path("root"))
	}
	installedMainJob(t, l, l.Path("root/usr/bin"), packaged)
}

// snapshot commits the tree as it is to a new repository. The same tree gives the same
// commit, and so one entry in the module cache.
func snapshot(t *testing.T, l *lab.Lab) (dir, commit string) {
	labtest.Need(t, "git")
	dir = l.Path("repository")
	git := func(args ...string) string {
		const when = "2026-01-01T00:00:00Z"
		return l.Run(append([]string{
			"env", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_AUTHOR_DATE=" + when, "GIT_COMMITTER_DATE=" + when,
			"git", "-c", "user.name=test", "-c", "user.email=test@example.com",
		}, args...)...)
	}
	git("init", "-q", "-b", "main", dir)
	git("--git-dir", dir+"/.git", "--work-tree", "..", "add", "--all")
	git("-C", dir, "commit", "-qm", "snapshot")
	git("-C", dir, "checkout", "-q", ".")
	return dir, git("-C", dir, "rev-parse", "HEAD")
}

func TestMainJobFromGoInstall(t *testing.T) {
	l := newInstallLab(t)
	repository, commit := snapshot(t, l)
	l.Run("env", "-C", l.Dir, "GOBIN="+l.Path("bin"), "GOPRIVATE="+module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"go", "install", "-ldflags=-w", module+"/cmd/...@"+commit)
	installedMainJob(t, l, l.Path("bin"), commit[:12])
}

func TestDistIsReproducible(t *testing.T) {
	if !labtest.Long {
		t.Skip("it compiles everything again; set SALTGATE_E2E_LONG=1")
	}
	l := labtest.NewAlone(t)
	first := builtPackages(t, l)
	elsewhere, _ := snapshot(t, l)
	t.Setenv("GOCACHE", l.Path("cache"))
	dist(l, elsewhere, packaged, l.Path("second"))
	if r := l.Try("diff", "-r", first, l.Path("second")); r.Status != 0 {
		t.Error(r.Out, r.Err)
	}
}
