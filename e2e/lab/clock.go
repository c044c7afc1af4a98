package lab

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const shiftedNow = `
var shift = func() int64 {
	text, _ := syscall.Getenv("CLOCK_SHIFT")
	d, _ := ParseDuration(text)
	return int64(d / Second)
}()
`

// BuildShiftedShim builds a shim whose time.Now is off by $CLOCK_SHIFT, also within
// TLS. A time namespace cannot do that, as it leaves the wall clock alone.
func BuildShiftedShim(dir string) (string, error) {
	root, err := exec.CommandContext(context.Background(), "go", "env", "GOROOT").Output()
	if err != nil {
		return "", err
	}
	path := filepath.Join(strings.TrimSpace(string(root)), "src", "time", "time.go")
	source, err := os.ReadFile(path)
	const read, imports = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n", "\nimport (\n"
	if err != nil || !strings.Contains(string(source), read) {
		return "", cmp.Or(err, fmt.Errorf("%s has no time.Now that this test knows", path))
	}
	changed, overlay, shim := filepath.Join(dir, "time.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "saltgate-shim")
	for name, text := range map[string]string{
		changed: strings.NewReplacer(read, read+"\tsec += shift\n", imports, imports+"\t\"syscall\"\n").Replace(string(source)) + shiftedNow,
		overlay: fmt.Sprintf(`{"Replace": {%q: %q}}`, path, changed),
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	out, err := exec.CommandContext(context.Background(),
		"nice", "go", "build", "-ldflags=-w", "-overlay", overlay, "-o", shim, module+"/cmd/saltgate-shim",
	).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return shim, nil
}
