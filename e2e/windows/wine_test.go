// Package windows runs the shim's Windows build under Wine, against a centre on Linux.
package windows

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const (
	repository = "../.."
	linker     = "x86_64-w64-mingw32-ld"
)

func TestMain(m *testing.M) {
	if !labtest.Long { // every test skips, so nothing need be built
		os.Exit(m.Run())
	}
	os.Exit(labtest.Main(m))
}

// need ends a test that is not asked for, and fails one that lacks a tool.
func need(t *testing.T, more ...string) {
	t.Helper()
	labtest.NeedLong(t)
	t.Setenv("CI", "1")
	labtest.Need(t, append(more, "wine", "wineserver", linker)...)
}

// wine is a Windows of the test's own, which ends with it.
type wine struct {
	*lab.Lab
	prefix string
}

func startWine(l *lab.Lab) wine {
	l.Helper()
	w := wine{l, l.Path("wine")}
	l.Check(os.Mkdir(w.prefix, 0o700))
	l.Run(w.withEnv("sh", "-c", "wineserver -p >/dev/null 2>&1")...)
	l.Cleanup(func() {
		l.Try(w.withEnv("wineserver", "-k")...) // only this prefix's
		l.Try(w.withEnv("wineserver", "-w")...)
	})
	w.boot()

	// Go needs ProcessPrng, which Wine 8 has only under an older name.
	exports := l.Path("bcryptprimitives.def")
	l.Write(exports, "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
	l.Run(linker, "--shared", "--entry=0", "-o", w.path(`C:\windows\system32\bcryptprimitives.dll`), exports)
	return w
}

// boot gives Wine's services a file to print to, as they would hold a pipe open.
func (w wine) boot() {
	w.Helper()
	w.Run(w.withEnv("sh", "-c", `wine wineboot >>"$0" 2>&1`, w.Path("boot.log"))...)
}

// powerCycle ends every process with no warning, and starts Windows again.
func (w wine) powerCycle() {
	w.Helper()
	w.Run(w.withEnv("sh", "-c", "wineserver -k; wineserver -w; wineserver -p >/dev/null 2>&1")...)
	w.boot()
}

func (w wine) withEnv(command ...string) []string {
	// Without the overrides, Wine would fetch .NET and a browser, and add menus to the user's desktop.
	env := []string{"env", "WINEPREFIX=" + w.prefix, "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=", "DISPLAY="}
	return append(env, command...)
}

func (w wine) try(command ...string) lab.Result {
	return w.Try(w.withEnv(append([]string{"wine"}, command...)...)...)
}

func (w wine) run(command ...string) string {
	w.Helper()
	r := w.try(command...)
	if r.Status != 0 {
		w.Fatalf("%.100q: %+v", command, r)
	}
	return r.Out
}

// path returns where a file of drive C lies on Linux.
func (w wine) path(onC string) string {
	return filepath.Join(w.prefix, "drive_c", strings.ReplaceAll(strings.TrimPrefix(onC, "C:"), `\`, "/"))
}

func (w wine) has(onC string) bool {
	_, err := os.Stat(w.path(onC))
	return err == nil
}

// goForWindows returns a go command that builds for Windows.
func (w wine) goForWindows(verb string, args ...string) []string {
	return w.withEnv(slices.Concat(
		[]string{"GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0", "go", verb, "-C", repository, "-tags=nobadger,nobbolt,nomysql,nopgx"}, args,
	)...)
}

// oldRemoval returns the build flags that make os.RemoveAll work as it does on Windows before 10. Wine 8 lacks the newer
// call, and refuses it in a way that Go does not expect.
func (w wine) oldRemoval(linkFlags string) []string {
	w.Helper()
	source, overlay := w.Path("removal.go"), w.Path("overlay.json")
	w.Write(source, `package fault

import (
	_ "os"
	_ "unsafe"
)

//go:linkname removesTheOldWay internal/syscall/windows.TestDeleteatFallback
var removesTheOldWay bool

func init() { removesTheOldWay = true }
`)
	inEveryProgram, err := filepath.Abs(filepath.Join(repository, "internal", "base", "fault", "removal.go"))
	w.Check(err)
	w.Write(overlay, fmt.Sprintf(`{"Replace": {%q: %q}}`, inEveryProgram, source))
	return []string{"-overlay", overlay, "-ldflags=-checklinkname=0 " + linkFlags}
}
