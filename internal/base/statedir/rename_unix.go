//go:build !windows

package statedir

import (
	"os"
	"path/filepath"
)

// Rename moves a file, and replaces any that is at to.
func Rename(from, to string) error { return os.Rename(from, to) }

// Read is os.ReadFile for a file that Write may be replacing.
func Read(path string) ([]byte, error) { return os.ReadFile(path) }

// ReplaceProgram is Rename for a program that may be running. It returns once the change is on disk.
func ReplaceProgram(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}
