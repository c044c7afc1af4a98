package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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
func dist(l *lab.Lab, tree, version, out string, flags ...string) {
	l.Helper()
	l.Run(
		"env", "SOURCE_DATE_EPOCH=1700000000", "make", "-C", tree, "dist",
		fmt.Sprintf("DIST=-targets linux/%s -version %s -out %s %s", runtime.GOARCH, version, out, strings.Join(flags, " ")),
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
	if sums := l.Run("env", "-C", dir, "sha256sum", "--strict", "-c", "SHA256SUMS"); strings.Count(sums, ": OK") != 7 {
		t.Errorf("want an SBOM, and an archive, a .deb and an .rpm of each program:\n%s", sums)
	}
	for _, program := range []string{"saltgate", "saltgate-shim"} {
		l.Run("dpkg-deb", "--extract", deb(dir, program), l.Path("root"))
	}
	shim, _, _ := strings.Cut(l.Run("sha256sum", l.Path("root/usr/bin/saltgate-shim")), " ")
	sbom := read(l, filepath.Join(dir, "saltgate_"+packaged[1:]+".cdx.json"))
	if !strings.Contains(sbom, shim) || !strings.Contains(sbom, "pkg:golang/github.com/nats-io/nats.go@v") {
		t.Errorf("the SBOM lacks the shim's hash or a module:\n%.1000s", sbom)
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

// TestASignedDistVerifiesAsTheManualSays runs the manual's own commands.
func TestASignedDistVerifiesAsTheManualSays(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "ssh-keygen")
	l := labtest.NewWithStandIns(t)
	l.Run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", l.Path("release-key"))
	dist(l, "..", packaged, l.Path("dist"), "-key", l.Path("release-key"))
	block := regexp.MustCompile("(?s)```sh\n(cd dist\n.*?)```").FindStringSubmatch(read(l, "../docs/installing.md"))
	if block == nil {
		t.Fatal("the manual does not say how to verify")
	}
	verify := []string{"env", "-C", l.Dir, "sh", "-ec", block[1]}
	l.Run(verify...)
	l.Run("sed", "-i", "1d", l.Path("dist", "SHA256SUMS"))
	if r := l.Try(verify...); r.Status == 0 {
		t.Errorf("sums that were changed have passed: %s", r.Out)
	}
}

// TestOnArm64 is the main job with both programs under qemu-user.
func TestOnArm64(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "qemu-aarch64")
	l := newLab(t)
	l.Run("env", "GOARCH=arm64", "go", "build", "-o", l.Path("arm64")+"/", module+"/cmd/saltgate", module+"/cmd/saltgate-shim")
	for _, program := range []string{"saltgate", "saltgate-shim"} {
		l.Write(l.Path("bin", program), fmt.Sprintf("#!/bin/sh\nexec qemu-aarch64 %s \"$@\"\n", l.Path("arm64", program)))
		l.Run("chmod", "+x", l.Path("bin", program))
	}
	l.Saltgate, l.Shim = l.Path("bin", "saltgate"), l.Path("bin", "saltgate-shim")
	mainJob(t, l, "nested", "--plain-http")
}
