package ca

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

// FuzzRestore unpacks archives with any name in them. None holds a CA, so each
// must leave nothing behind, in the directory or beside it.
func FuzzRestore(f *testing.F) {
	f.Add("../escaped", []byte("x"))
	f.Add("ca/../../escaped", []byte("x"))
	f.Add("ca/ca.json", []byte(`{"version": 1}`))
	f.Add("journal/a", []byte{0x80})
	f.Fuzz(func(t *testing.T, name string, content []byte) {
		var backup bytes.Buffer
		zipped := gzip.NewWriter(&backup)
		archive := tar.NewWriter(zipped)
		err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
		_, failed := archive.Write(content)
		if errors.Join(err, failed, archive.Close(), zipped.Close()) != nil {
			return
		}
		parent := t.TempDir()
		d := Dir{Path: filepath.Join(parent, "ca")}
		for _, input := range []io.Reader{&backup, bytes.NewReader(content)} {
			if _, err := d.Restore(input, nil); err == nil {
				t.Fatal("it was restored")
			}
		}
		beside, _ := os.ReadDir(parent)
		if inside, _ := os.ReadDir(d.Path); len(beside) != 1 || len(inside) != 0 {
			t.Fatalf("it left %v and %v", beside, inside)
		}
	})
}
