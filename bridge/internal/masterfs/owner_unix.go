//go:build unix

package masterfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxLinks is Linux's own limit for one path.
const maxLinks = 40

func statOf(info fs.FileInfo) *syscall.Stat_t {
	stat, _ := info.Sys().(*syscall.Stat_t) // It has no other type on Unix.
	return stat
}

// openDir opens the directory at an absolute path. Where a part of the path is under
// another user's control, the directory must be that user's, or lie below that part.
func openDir(path string) (*os.Root, error) {
	dir, err := os.OpenRoot(path)
	if err != nil || os.Geteuid() != 0 {
		return dir, err
	}
	part, err := firstUserPart(path)
	if err != nil {
		dir.Close()
		return nil, err
	}
	info, err := dir.Stat(".")
	if part.uid == 0 || err == nil && statOf(info).Uid == part.uid {
		return dir, nil
	}
	dir.Close()
	top, err := os.OpenRoot(part.path)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	return top.OpenRoot(part.rest)
}

// userPart is the first directory on a path that does not belong to root.
type userPart struct {
	uid  uint32 // 0 if there is none
	path string
	rest string // of the whole path, relative to this directory
}

// firstUserPart follows only root's links through root's directories, so no other
// user can change its answer while it runs.
func firstUserPart(path string) (userPart, error) {
	walked, names := "/", strings.Split(path, "/")
	for links := 0; len(names) > 0; {
		next := filepath.Join(walked, names[0])
		names = names[1:]
		info, err := os.Lstat(next)
		if err != nil {
			return userPart{}, err
		}
		uid, isLink := statOf(info).Uid, info.Mode()&fs.ModeSymlink != 0
		switch {
		case uid != 0 && isLink:
			return userPart{uid, walked, filepath.Join(info.Name(), filepath.Join(names...))}, nil
		case uid != 0:
			return userPart{uid, next, filepath.Join(".", filepath.Join(names...))}, nil
		case !isLink:
			walked = next
			continue
		case links == maxLinks:
			return userPart{}, syscall.ELOOP
		}
		links++
		target, err := os.Readlink(next)
		if err != nil {
			return userPart{}, err
		}
		if filepath.IsAbs(target) {
			walked = "/"
		}
		names = append(strings.Split(target, "/"), names...)
	}
	return userPart{}, nil
}

// chownLike gives file to the owner of dir, if this process is root.
func chownLike(file *os.File, dir *os.Root) error {
	if os.Geteuid() != 0 {
		return nil
	}
	dirInfo, err := dir.Stat(".")
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	want, have := statOf(dirInfo), statOf(info)
	if have.Uid == want.Uid {
		return nil
	}
	if !info.IsDir() && have.Nlink > 1 {
		return errors.New("it has a second name, so it may be somebody else's file")
	}
	return file.Chown(int(want.Uid), int(want.Gid))
}

func tryLock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func linkAt(fromDir *os.File, from string, toDir *os.File, to string) error {
	return unix.Linkat(int(fromDir.Fd()), from, int(toDir.Fd()), to, 0)
}

func renameAt(fromDir *os.File, from string, toDir *os.File, to string) error {
	return unix.Renameat(int(fromDir.Fd()), from, int(toDir.Fd()), to)
}

// Inode tells a directory from another that has taken its place.
func Inode(info fs.FileInfo) uint64 { return statOf(info).Ino }
