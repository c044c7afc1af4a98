// Package salts finds the installations of Salt that tests, benchmarks and the demo run.
//
// The Makefile installs each release in pinned.txt under bin/salt. A Salt on PATH
// wins over those. SALTGATE_SALT wins over both: it lists release lines, like
// 3008,3006, or directories that hold salt-master.
package salts

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

//go:embed pinned.txt
var pinnedVersions string // newest first

// Salt is one installation.
type Salt struct {
	Dir     string // holds salt-master and the other programs
	Version string // like 3008.4
}

// Line is the release line, like 3008.
func (s Salt) Line() string {
	line, _, _ := strings.Cut(s.Version, ".")
	return line
}

// Python is the interpreter that runs this Salt, as named in its scripts.
func (s Salt) Python() string {
	for _, path := range []string{"python3", "bin/python3"} { // a virtual environment, and Salt's own packages
		program, _ := filepath.EvalSymlinks(filepath.Join(s.Dir, "salt-master"))
		python, err := exec.LookPath(filepath.Join(filepath.Dir(program), path))
		if err == nil {
			return python
		}
	}
	return "python3"
}

// Source returns the directory of the Python package salt.
func (s Salt) Source() (string, error) {
	const script = "import importlib.util as u; print(u.find_spec('salt').submodule_search_locations[0])"
	out, err := exec.Command(s.Python(), "-I", "-c", script).Output()
	if err != nil {
		return "", fmt.Errorf("find the source of Salt %s: %w", s.Version, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Installed returns every Salt that can be found, with the user's own before the pinned ones.
func Installed() []Salt {
	chosen, _ := Chosen() // those who run Salt report a bad choice
	return distinct(slices.Concat(chosen, onPath(), pinned()))
}

// OfLine returns the first installed Salt of a release line.
func OfLine(line string) (Salt, bool) { return firstOfLine(Installed(), line) }

// Chosen returns the Salts that masters and minions get in turn. It is empty if
// there is none, and an error if SALTGATE_SALT names one that is not there.
var Chosen = sync.OnceValues(func() ([]Salt, error) { return choose(os.Getenv("SALTGATE_SALT"), onPath(), pinned()) })

func choose(names string, own, pinned []Salt) ([]Salt, error) {
	if names == "" && len(own) > 0 {
		return own, nil
	}
	if names == "" {
		return pinned[:min(1, len(pinned))], nil
	}
	var chosen []Salt
	for name := range strings.SplitSeq(names, ",") {
		s, found := firstOfLine(slices.Concat(own, pinned), name)
		if filepath.IsAbs(name) {
			s, found = inDir(name)
		}
		if !found {
			return nil, fmt.Errorf("SALTGATE_SALT names %q, and there is no such Salt\n"+
				"hint: run `make salts`, and name a line like 3008 or the absolute path of a directory that holds salt-master", name)
		}
		chosen = append(chosen, s)
	}
	return chosen, nil
}

func firstOfLine(all []Salt, line string) (Salt, bool) {
	i := slices.IndexFunc(all, func(s Salt) bool { return s.Line() == line })
	if i < 0 {
		return Salt{}, false
	}
	return all[i], true
}

func distinct(all []Salt) (kept []Salt) {
	for _, s := range all {
		if !slices.ContainsFunc(kept, func(other Salt) bool { return other.Version == s.Version }) {
			kept = append(kept, s)
		}
	}
	return kept
}

var onPath = sync.OnceValue(func() (found []Salt) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if s, ok := inDir(dir); ok {
			found = append(found, s)
		}
	}
	return distinct(found)
})

func inDir(dir string) (Salt, bool) {
	if !hasPrograms(dir) {
		return Salt{}, false
	}
	out, err := exec.Command(filepath.Join(dir, "salt-master"), "--version").Output() //nolint:gosec,noctx // as in Source
	words := strings.Fields(string(out))                                              // salt-master 3008.4 (Argon)
	if err != nil || len(words) < 2 {
		return Salt{}, false
	}
	return Salt{Dir: dir, Version: words[1]}, true
}

func hasPrograms(dir string) bool {
	_, noMaster := os.Stat(filepath.Join(dir, "salt-master"))
	_, noMinion := os.Stat(filepath.Join(dir, "salt-minion"))
	return noMaster == nil && noMinion == nil
}

// A test runs in its package's directory, somewhere below the one that holds bin.
var pinned = sync.OnceValue(func() (found []Salt) {
	root, _ := os.Getwd()
	for ; root != filepath.Dir(root); root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			break
		}
	}
	for version := range strings.FieldsSeq(pinnedVersions) {
		if dir := filepath.Join(root, "bin", "salt", version, "bin"); hasPrograms(dir) {
			found = append(found, Salt{Dir: dir, Version: version})
		}
	}
	return found
})
