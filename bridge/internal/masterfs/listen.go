package masterfs

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// Listen makes a Unix socket in place of whatever is at path. Only root and the owner of the directory above the
// socket's own can reach it. Closing the listener leaves the file.
func Listen(ctx context.Context, path string) (listener net.Listener, socket fs.FileInfo, err error) {
	if err := MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, err
	}
	if err := Own(filepath.Dir(path)); err != nil {
		return nil, nil, err
	}
	err = inParent(path, func(dir *os.Root, name string) error {
		if err := dir.Chmod(".", 0o700); err != nil {
			return err
		}
		if err := ignoreMissing(dir.Remove(name)); err != nil {
			return err
		}
		listener, err = new(net.ListenConfig).Listen(ctx, "unix", path)
		if err != nil {
			return err
		}
		if unix, ok := listener.(*net.UnixListener); ok {
			unix.SetUnlinkOnClose(false) // by then it may be another bridge's
		}
		socket, err = dir.Lstat(name)
		return errors.Join(err, dir.Chmod(name, 0o666)) // the directory keeps others out
	})
	if err != nil && listener != nil {
		listener.Close()
	}
	return listener, socket, err
}
