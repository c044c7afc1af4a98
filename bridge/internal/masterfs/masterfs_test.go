//go:build unix

package masterfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

const masterUser = 4505

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// userDir returns a directory of the master's user.
func userDir(t *testing.T) string {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can write for another user")
	}
	dir := t.TempDir()
	must(t, os.Chown(dir, masterUser, masterUser))
	return dir
}

func ownerOf(t *testing.T, path string) uint32 {
	t.Helper()
	info, err := os.Lstat(path)
	must(t, err)
	return statOf(info).Uid
}

func TestNewFilesBelongToTheOwnerOfTheirDirectory(t *testing.T) {
	top := userDir(t)
	dir := filepath.Join(top, "extmods", "runners")
	must(t, MkdirAll(dir, 0o750))
	must(t, WriteFile(filepath.Join(dir, "written"), []byte("a"), 0o644))
	must(t, CreateFile(filepath.Join(dir, "created"), []byte("b"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "old"), nil, 0o600), Own(filepath.Join(dir, "old")))
	count := 0
	must(t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
		count++
		if uid := ownerOf(t, path); uid != masterUser {
			t.Errorf("%s belongs to user %d", path, uid)
		}
		return err
	}))
	if count != 6 {
		t.Errorf("found %d names, want three directories and three files", count)
	}
}

func TestALinkDoesNotLeadRootOutOfTheUsersDirectory(t *testing.T) {
	top, roots := userDir(t), t.TempDir()
	secret := filepath.Join(roots, "secret")
	must(t, os.WriteFile(secret, []byte("root's"), 0o600))
	must(t, os.Symlink(roots, filepath.Join(top, "dir")), os.Symlink(secret, filepath.Join(top, "soft")))
	must(t, os.Link(secret, filepath.Join(top, "hard")))
	alias := filepath.Join(t.TempDir(), "alias")
	must(t, os.Symlink(filepath.Join(top, "dir"), alias))

	through := filepath.Join(top, "dir", "secret")
	_, readThrough := ReadFile(through)
	_, readLink := ReadFile(filepath.Join(top, "soft"))
	for name, err := range map[string]error{
		"read through":        readThrough,
		"read a link":         readLink,
		"write":               WriteFile(through, nil, 0o644),
		"write through alias": WriteFile(filepath.Join(alias, "secret"), nil, 0o644),
		"create":              CreateFile(through+"2", nil, 0o644),
		"mkdir":               MkdirAll(through+"3", 0o700),
		"remove":              Remove(through),
		"remove all":          RemoveAll(through),
		"touch":               SetModTime(filepath.Join(top, "soft"), time.Unix(1, 0)),
		"own a link":          Own(filepath.Join(top, "soft")),
		"own a second name":   Own(filepath.Join(top, "hard")),
	} {
		if err == nil {
			t.Errorf("%s succeeded", name)
		}
	}
	must(t, WriteFile(filepath.Join(top, "soft"), []byte("replaces the link"), 0o644))
	text, err := os.ReadFile(secret)
	entries, _ := os.ReadDir(roots)
	if err != nil || string(text) != "root's" || ownerOf(t, secret) != 0 || len(entries) != 1 {
		t.Errorf("root's directory has changed: %q, %v, %v", text, entries, err)
	}
}

func TestLinksThatAnOperatorWouldMakeAreFollowed(t *testing.T) {
	top, otherDisk, roots := userDir(t), userDir(t), t.TempDir()
	must(t, os.Symlink(otherDisk, filepath.Join(top, "cache")), os.Symlink(top, filepath.Join(roots, "salt")))
	must(t, os.Mkdir(filepath.Join(top, "roots-own"), 0o700))
	must(t, WriteFile(filepath.Join(roots, "salt", "cache", "file"), nil, 0o600))
	must(t, WriteFile(filepath.Join(roots, "salt", "roots-own", "file"), nil, 0o600))
	if uid := ownerOf(t, filepath.Join(otherDisk, "file")); uid != masterUser {
		t.Errorf("the file belongs to user %d", uid)
	}
}

func TestCreateFileNeverReplaces(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	must(t, CreateFile(path, []byte("first"), 0o644))
	err := CreateFile(path, []byte("second"), 0o644)
	text, _ := ReadFile(path)
	if !errors.Is(err, fs.ErrExist) || string(text) != "first" {
		t.Errorf("got %v, and the file has %q", err, text)
	}
}

func TestReadFileDoesNotWaitOnAPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	if _, err := ReadFile(path); err == nil {
		t.Error("a pipe was read as a file")
	}
}

func TestMkdirAllDoesNotTakeAFileForADirectory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, CreateFile(path, nil, 0o600))
	if err := MkdirAll(path, 0o700); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("got %v", err)
	}
}

func TestALockHasOneHolder(t *testing.T) {
	path := filepath.Join(userDir(t), "run.lock")
	first, err := Lock(path)
	must(t, err)
	if _, err := Lock(path); !errors.Is(err, ErrLocked) {
		t.Errorf("a second holder got %v", err)
	}
	must(t, first.Close())
	second, err := Lock(path)
	must(t, err)
	must(t, second.Close())
	if uid := ownerOf(t, path); uid != masterUser {
		t.Errorf("the lock belongs to user %d", uid)
	}
}
