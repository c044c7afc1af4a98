//go:build !unix

package masterfs

import (
	"errors"
	"io/fs"
	"os"
)

// Salt has no master for these systems. This file only lets the program build.

func openDir(path string) (*os.Root, error) { return os.OpenRoot(path) }

func chownLike(*os.File, *os.Root) error { return nil }

func tryLock(*os.File) error { return nil }

func linkAt(*os.File, string, *os.File, string) error { return errors.ErrUnsupported }

func renameAt(*os.File, string, *os.File, string) error { return errors.ErrUnsupported }

// Inode is not known here.
func Inode(fs.FileInfo) uint64 { return 0 }
