//go:build !windows

package minionconf

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// DefaultDir is the directory of the minion's configuration on this system.
func DefaultDir() string {
	if IsUyuni() {
		return uyuniDir
	}
	return "/etc/salt"
}

func packagedPythons() []string {
	return []string{"/opt/saltstack/salt/bin/python3", "/opt/salt/bin/python3"}
}

var minionCommand = regexp.MustCompile(`^(/\S*python\S*) \S*salt-(minion|proxy)\b`)

// runningPythons finds a Salt in any virtual environment, on Linux. Only this user's processes count,
// since another could have the shim run a program of its own.
func runningPythons() (found []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is sound
	for _, file := range files {
		command, _ := os.ReadFile(file) // it may have ended
		match := minionCommand.FindSubmatch(bytes.ReplaceAll(command, []byte{0}, []byte{' '}))
		if match != nil && isOwnProcess(filepath.Dir(file)) {
			found = append(found, string(match[1]))
		}
	}
	return found
}

// isOwnProcess goes by the real user id, which a set-uid program does not change.
func isOwnProcess(procDir string) bool {
	status, _ := os.ReadFile(filepath.Join(procDir, "status"))
	return bytes.Contains(status, fmt.Appendf(nil, "\nUid:\t%d\t", os.Getuid()))
}
