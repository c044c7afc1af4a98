package shims

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const importHint = "name a release's directory, its archives of saltgate-shim, or the programs themselves"

// Import takes the shims in files, in a release's archives, and in directories of either. It takes none if any path has none.
func (s *Shelf) Import(paths ...string) (imported []caapi.Shim, err error) {
	var programs [][]byte
	for _, path := range paths {
		found, err := programsAt(path)
		if err != nil {
			return nil, fault.WithHint(err, importHint)
		}
		if len(found) == 0 {
			return nil, fault.New(importHint, "%s holds no %s", path, programName)
		}
		programs = append(programs, found...)
	}
	for _, program := range programs {
		shim := describe(program)
		if slices.ContainsFunc(imported, func(o caapi.Shim) bool { return o.OS == shim.OS && o.Arch == shim.Arch && o != shim }) {
			return nil, fault.New("name the files of one release", "there are two shims for %s/%s", shim.OS, shim.Arch)
		}
		imported = append(imported, shim)
	}
	if err := os.MkdirAll(s.importedDir(), 0o700); err != nil {
		return nil, err
	}
	for i, shim := range imported {
		name := filepath.Base(fmt.Sprintf("%s_%s_%s", programName, shim.OS, shim.Arch))
		if err := statedir.Write(filepath.Join(s.importedDir(), name), programs[i], 0o600); err != nil {
			return nil, err
		}
	}
	return imported, nil
}

func programsAt(path string) (programs [][]byte, err error) {
	files := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		files = nil
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), programName) && !entry.IsDir() {
				files = append(files, filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, file := range files {
		program, err := unpack(file)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		if describe(program).SHA256 != "" {
			programs = append(programs, program)
		}
	}
	return programs, nil
}

// unpack returns the program in an archive, or else the file itself.
func unpack(path string) ([]byte, error) {
	if strings.HasSuffix(path, ".zip") {
		return unzip(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if strings.HasSuffix(path, ".tar.gz") {
		return untar(file)
	}
	return readProgram(file)
}

func readProgram(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, wire.MaxShim+1)) }

func unzip(path string) ([]byte, error) {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	file, err := archive.Open(programName + ".exe")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readProgram(file)
}

func untar(file io.Reader) ([]byte, error) {
	plain, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(plain)
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, nil
		case err != nil:
			return nil, err
		case header.Name == programName:
			return readProgram(archive)
		}
	}
}
