// Package shims keeps the programs that new hosts fetch through the gateways.
package shims

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const programName = "saltgate-shim"

// Shelf is safe for concurrent use.
type Shelf struct {
	// Dir has the programs that were imported, and by their hashes those that a token may still ask for.
	Dir string
	// Installed lists where a release's programs may lie. An imported one comes first.
	Installed []string

	mu    sync.Mutex
	known map[string]examined // by path
}

// examined is what a file held when it last changed. Its Shim is zero if that was no shim.
type examined struct {
	caapi.Shim
	path    string
	size    int64
	changed time.Time
}

func (s *Shelf) importedDir() string { return filepath.Join(s.Dir, "imported") }

// offeredDir has copies, whose times of change say until when they are needed.
func (s *Shelf) offeredDir() string { return filepath.Join(s.Dir, "offered") }

// describe returns the zero Shim for anything that is not one.
func describe(program []byte) (shim caapi.Shim) {
	info, err := buildinfo.Read(bytes.NewReader(program))
	if err != nil || !strings.HasSuffix(info.Path, "/cmd/"+programName) || len(program) > wire.MaxShim {
		return shim
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "GOOS":
			shim.OS = setting.Value
		case "GOARCH":
			shim.Arch = setting.Value
		}
	}
	sum := sha256.Sum256(program)
	shim.SHA256, shim.Size = hex.EncodeToString(sum[:]), int64(len(program))
	return shim
}

// current returns one for each system. The caller holds mu.
func (s *Shelf) current() (found []examined) {
	known := map[string]examined{}
	for _, dir := range append([]string{s.importedDir()}, s.Installed...) {
		entries, _ := os.ReadDir(dir) // most are not there
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), programName) {
				continue
			}
			e := s.examine(filepath.Join(dir, entry.Name()))
			known[e.path] = e
			isHidden := slices.ContainsFunc(found, func(other examined) bool { return other.OS == e.OS && other.Arch == e.Arch })
			if e.SHA256 != "" && !isHidden {
				found = append(found, e)
			}
		}
	}
	s.known = known
	return found
}

func (s *Shelf) examine(path string) examined {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > wire.MaxShim {
		return examined{path: path}
	}
	if e := s.known[path]; e.size == info.Size() && e.changed.Equal(info.ModTime()) {
		return e
	}
	program, _ := os.ReadFile(path) // one that cannot be read is no shim
	return examined{describe(program), path, info.Size(), info.ModTime()}
}

// Offer lists the current programs, and keeps them until then, also if they are replaced.
func (s *Shelf) Offer(until time.Time) (offered []caapi.Shim, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.current() {
		if err := s.keep(e, until); err != nil {
			return nil, err
		}
		offered = append(offered, e.Shim)
	}
	if len(offered) == 0 {
		return nil, refusal.New("on the CA's host, install the package or run `saltgate ca import-shims`", "the CA has no shim to hand out")
	}
	return offered, nil
}

func (s *Shelf) keep(e examined, until time.Time) error {
	path := filepath.Join(s.offeredDir(), e.SHA256)
	info, err := os.Stat(path)
	switch {
	case err == nil && info.Size() == e.Size && info.ModTime().After(until):
		return nil
	case err != nil || info.Size() != e.Size:
		program, err := os.ReadFile(e.path)
		if err != nil {
			return err
		}
		if err := errors.Join(os.MkdirAll(s.offeredDir(), 0o700), statedir.Write(path, program, 0o600)); err != nil {
			return err
		}
	}
	return os.Chtimes(path, until, until)
}

// Get returns nothing unless it has the program with that hash. A current one may have been offered by another replica.
func (s *Shelf) Get(_ context.Context, _ *api.Call, sum string) ([]byte, error) {
	if !wire.IsSHA256(sum) {
		return nil, nil
	}
	path := filepath.Join(s.offeredDir(), sum)
	s.mu.Lock()
	for _, e := range s.current() {
		if e.SHA256 == sum {
			path = e.path
		}
	}
	s.mu.Unlock()
	program, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return program, err
}

// ForgetExpired drops the copies whose last token has expired.
func (s *Shelf) ForgetExpired(context.Context, time.Duration) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, _ := os.ReadDir(s.offeredDir()) // none has been offered
	for _, entry := range entries {
		if info, gone := entry.Info(); gone == nil && time.Now().After(info.ModTime()) {
			err = errors.Join(err, os.Remove(filepath.Join(s.offeredDir(), entry.Name())))
		}
	}
	return err
}
