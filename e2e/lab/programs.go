package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/saltgate/saltgate/e2e/lab/salts"
)

const module = "github.com/saltgate/saltgate"

// Salt is one installation of Salt, or the stand-ins.
type Salt = salts.Salt

// Programs is what a lab runs. Masters and minions get the Salts in turn.
type Programs struct {
	Saltgate, Shim string
	Salts          []Salt
	Real           bool
	MasterUser     string // that every master runs as, if not this process's

	isReleased bool
}

// Build compiles Saltgate and the stand-ins into dir, with the race detector
// if this program has it. Processes may share dir, and then link only once.
func Build(ctx context.Context, dir string) (Programs, error) {
	lock := flock.New(filepath.Join(dir, "build.lock"))
	if err := errors.Join(os.MkdirAll(dir, 0o700), lock.Lock()); err != nil {
		return Programs{}, err
	}
	defer lock.Close()
	args := []string{module + "/cmd/saltgate", module + "/cmd/saltgate-shim", module + "/e2e/lab/standin/cmd"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append([]string{"-race"}, args...)
	}
	if err := goBuild(ctx, dir, args...); err != nil {
		return Programs{}, err
	}
	for _, name := range []string{"salt", "salt-master", "salt-minion", "salt-call", "salt-key", "python3"} {
		if err := os.Symlink("cmd", filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return Programs{}, err
		}
	}
	standIns := Salt{Dir: dir, Version: "stand-in"}
	return Programs{Saltgate: filepath.Join(dir, "saltgate"), Shim: filepath.Join(dir, "saltgate-shim"), Salts: []Salt{standIns}}, nil
}

// WithRealSalt returns p with the chosen Salts, or as it is if there is none.
func (p Programs) WithRealSalt() (Programs, error) {
	chosen, err := salts.Chosen()
	if len(chosen) > 0 {
		p.Salts, p.Real = slices.Clone(chosen), true
	}
	return p, err
}

// Mutant returns p built again into dir with one piece of source replaced, to
// show that a test notices when a mechanism is switched off.
func (p Programs) Mutant(ctx context.Context, dir, file, old, replacement string) (Programs, error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return p, err
	}
	path := filepath.Join(strings.TrimSpace(string(root)), file)
	changed := filepath.Join(dir, "changed.go")
	overlay := filepath.Join(dir, "overlay.json")
	source, err := os.ReadFile(path)
	if err != nil || strings.Count(string(source), old) != 1 {
		return p, errors.Join(fmt.Errorf("%s does not hold %q once", file, old), err)
	}
	err = errors.Join(
		os.WriteFile(changed, []byte(strings.Replace(string(source), old, replacement, 1)), 0o600),
		os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, path, changed), 0o600),
	)
	if err != nil {
		return p, err
	}
	p.Saltgate, p.Shim = filepath.Join(dir, "saltgate"), filepath.Join(dir, "saltgate-shim")
	return p, goBuild(ctx, dir, "-overlay", overlay, module+"/cmd/saltgate", module+"/cmd/saltgate-shim")
}

func goBuild(ctx context.Context, to string, args ...string) error {
	args = append([]string{"build", "-tags=nobadger,nobbolt,nomysql,nopgx", "-ldflags=-w", "-o", to}, args...)
	if out, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
}

// ReleasedCommit is the first release. Its users' state and scripts must work with every later one.
const ReleasedCommit = "448eab8"

// Released returns p with the programs of that release, which it builds from git into dir unless they are there.
func (p Programs) Released(ctx context.Context, dir string) (Programs, error) {
	p.isReleased = true
	p.Saltgate, p.Shim = filepath.Join(dir, "saltgate"), filepath.Join(dir, "saltgate-shim")
	if _, err := os.Stat(p.Shim); err == nil {
		return p, nil
	}
	const script = `mkdir -p "$1/source" && git -C "$(git rev-parse --show-toplevel)" archive "$2" | tar -x -C "$1/source" &&
		go build -C "$1/source" -tags=nobadger,nobbolt,nomysql,nopgx -ldflags=-w -o "$1" ./cmd/saltgate ./cmd/saltgate-shim`
	if out, err := exec.CommandContext(ctx, "sh", "-c", script, "sh", dir, ReleasedCommit).CombinedOutput(); err != nil {
		return p, fmt.Errorf("build commit %s, which a shallow clone lacks: %w\n%s", ReleasedCommit, err, out)
	}
	return p, nil
}
