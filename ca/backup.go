package ca

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

// The inbox precedes the journal, as a running CA moves records that way.
var backedUp = []string{"ca", adminDir, inboxDir, journalDir}

const maxBackupFile = 8 << 20

// Backup writes the keys and records as a gzipped tar. The CA may be running.
func (d Dir) Backup(w io.Writer) error {
	if _, err := d.settings(); err != nil {
		return err
	}
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, dir := range backedUp {
		paths, err := store.ListFiles(d.file(dir))
		if err != nil {
			return err
		}
		for _, file := range paths {
			data, err := os.ReadFile(file)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err == nil {
				err = archive.WriteHeader(&tar.Header{Name: path.Join(dir, filepath.Base(file)), Mode: 0o600, Size: int64(len(data))})
			}
			if err == nil {
				_, err = archive.Write(data)
			}
			if err != nil {
				return err
			}
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// Restore fills an empty directory from a backup, wholly or not at all.
func (d Dir) Restore(r io.Reader) error {
	if entries, _ := os.ReadDir(d.Path); len(entries) > 0 {
		return fault.New("pass an empty --dir; a CA is never overwritten", "%s is not empty", d.Path)
	}
	if err := os.MkdirAll(d.Path, 0o700); err != nil {
		return fault.WithHint(err, "pass a --dir that this user may write to")
	}
	staged := Dir{Path: d.file(statedir.TempPrefix + "restore")}
	defer os.RemoveAll(staged.Path)
	if err := staged.unpack(r); err != nil {
		return fault.New("pass a whole file from `saltgate backup`", "the backup is unusable: %w", err)
	}
	for _, dir := range slices.Backward(backedUp) { // "ca" last, which marks a whole CA
		if err := os.Rename(staged.file(dir), d.file(dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return statedir.Sync(d.Path)
}

func (d Dir) unpack(r io.Reader) error {
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		dir := path.Dir(header.Name)
		if !fs.ValidPath(header.Name) || !slices.Contains(backedUp, dir) || header.Typeflag != tar.TypeReg || header.Size > maxBackupFile {
			return fmt.Errorf("it holds %.80q", header.Name)
		}
		data, err := io.ReadAll(archive)
		if err := errors.Join(err, os.MkdirAll(d.file(dir), 0o700)); err != nil {
			return err
		}
		if err := statedir.Write(d.file(header.Name), data, 0o600); err != nil {
			return err
		}
	}
	if _, err := io.CopyN(io.Discard, zipped, maxBackupFile); !errors.Is(err, io.EOF) { // reaches the checksum
		return errors.Join(errors.New("it does not end where it should"), err)
	}
	trust, err := d.Trust()
	if err != nil {
		return errors.New("it holds no CA")
	}
	return store.New(d.journal(), trust).Load()
}
