//go:build !unix

package masterfs

import "os"

// Salt has no master for these systems. This file only lets the program build.

func openDir(path string) (*os.Root, error) { return os.OpenRoot(path) }

func chownLike(*os.File, *os.Root) error { return nil }

func tryLock(*os.File) error { return nil }
