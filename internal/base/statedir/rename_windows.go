package statedir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/windows"
)

// The tries are close together, so that one falls between two looks of a busy reader.
const (
	tries    = 1500
	tryEvery = 2 * time.Millisecond
)

// Rename moves a file, and replaces any that is at to. It outwaits a reader or a virus scanner, as an open file can be
// neither moved nor replaced.
func Rename(from, to string) (err error) {
	for range tries {
		err = os.Rename(from, to)
		if !errors.Is(err, windows.ERROR_ACCESS_DENIED) && !errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
			break
		}
		time.Sleep(tryEvery)
	}
	return err
}

// Read is os.ReadFile for a file that Write may be replacing, which keeps readers out for an instant.
func Read(path string) (data []byte, err error) {
	for range tries {
		data, err = os.ReadFile(path)
		if !errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
			break
		}
		time.Sleep(tryEvery)
	}
	return data, err
}

// ReplaceProgram is Rename for a program that may be running, and so can only be moved aside.
func ReplaceProgram(from, to string) error {
	aside := to + ".old-"
	removeAll(aside)
	aside += rand.Text()
	// If the power fails between the two moves, Windows makes the second as it starts. Only an administrator can ask for that.
	source, _ := windows.UTF16PtrFromString(from) // no file's name has a NUL
	target, _ := windows.UTF16PtrFromString(to)
	_ = windows.MoveFileEx(source, target, windows.MOVEFILE_DELAY_UNTIL_REBOOT)

	if err := Rename(to, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := Rename(from, to); err != nil {
		return errors.Join(err, Rename(aside, to))
	}
	return nil
}

// removeAll removes the files whose path starts with prefix, but for programs that are still running.
func removeAll(prefix string) {
	entries, _ := os.ReadDir(filepath.Dir(prefix))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filepath.Base(prefix)) {
			_ = os.Remove(filepath.Join(filepath.Dir(prefix), entry.Name()))
		}
	}
}
