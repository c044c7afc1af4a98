package minionconf

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// FindPython returns the Python that runs the Salt of the minion in configDir. It prefers known, if that is there.
func FindPython(known, configDir string) (string, error) {
	if isProgram(known) {
		return known, nil
	}
	var candidates []string
	if filepath.Base(configDir) == filepath.Base(uyuniDir) {
		candidates = append(candidates, uyuniPython)
	}
	for _, name := range []string{"salt-minion", "salt-call"} {
		if script, err := exec.LookPath(name); err == nil {
			candidates = append(candidates, pythonsOf(script)...)
		}
	}
	for _, python := range slices.Concat(candidates, packagedPythons(), runningPythons()) {
		if isProgram(python) {
			return python, nil
		}
	}
	return "", fault.New(
		"install salt-minion, as https://docs.saltproject.io/salt/install-guide shows, or name its Python with --salt-python",
		"no Salt is installed that could be found",
	)
}

func isProgram(path string) bool {
	_, err := exec.LookPath(path)
	return filepath.IsAbs(path) && err == nil
}

var pythonShebang = regexp.MustCompile(`^#! *(/\S*python\S*)`)

// pythonsOf returns where the Python of one of Salt's scripts may be. Those of Salt's own packages start a shell.
func pythonsOf(script string) []string {
	script, err := filepath.EvalSymlinks(script)
	if err != nil {
		return nil
	}
	text, _ := os.ReadFile(script) // one that cannot be read names no Python
	if match := pythonShebang.FindSubmatch(text); match != nil {
		return []string{string(match[1])}
	}
	dir := filepath.Dir(script)
	return []string{filepath.Join(dir, "bin", "python3"), filepath.Join(dir, "python3"), filepath.Join(dir, "Scripts", "python.exe")}
}

// Uyuni and SUSE Manager install Salt under names of their own.
const (
	uyuniDir    = "/etc/venv-salt-minion"
	uyuniPython = "/usr/lib/venv-salt-minion/bin/python"
)

// IsUyuni reports whether this host's minion is Uyuni's venv-salt-minion.
func IsUyuni() bool {
	_, noStockMinion := os.Stat("/etc/salt/minion")
	return noStockMinion != nil && isProgram(uyuniPython)
}
