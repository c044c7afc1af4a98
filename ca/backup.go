package ca

import (
	"archive/tar"
	"compress/gzip"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// The inbox precedes the journal, as a running CA moves records that way.
var backedUp = []string{"ca", adminDir, inboxDir, journalDir}

const (
	maxBackupFile = 8 << 20
	maxBackup     = 8 << 30 // a million minions take half of that
)

// Progress is how far a backup or a restore has come. It is safe for concurrent use, and a nil one counts nothing.
type Progress struct {
	mu    sync.Mutex
	stage string
	files int
}

func (p *Progress) count(stage string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if stage != p.stage {
		p.stage, p.files = stage, 0
	}
	p.files++
}

func (p *Progress) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Sprintf("%-9s %9d files", p.stage, p.files)
}

// Backup writes the keys and records as a gzipped tar. The CA may be running.
func (d Dir) Backup(w io.Writer, progress *Progress) error {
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
			progress.count("packing")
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

// Contents is what a backup holds.
type Contents struct {
	Root    string                `json:"root"`   // its fingerprint
	Newest  time.Time             `json:"newest"` // when the last of its records was written
	Fleets  []string              `json:"fleets"`
	Members map[identity.Role]int `json:"members"` // the active ones
}

// Restore fills an empty directory from a backup, wholly or not at all.
func (d Dir) Restore(r io.Reader, progress *Progress) (Contents, error) {
	if entries, _ := os.ReadDir(d.Path); len(entries) > 0 {
		return Contents{}, fault.New("pass an empty --dir; a CA is never overwritten", "%s is not empty", d.Path)
	}
	if err := os.MkdirAll(d.Path, 0o700); err != nil {
		return Contents{}, fault.WithHint(err, "pass a --dir that this user may write to")
	}
	staged := Dir{Path: d.file(statedir.TempPrefix + "restore")}
	defer os.RemoveAll(staged.Path)
	contents, err := readBackup(r, progress, staged.writeFile)
	if err != nil {
		return contents, err
	}
	note := caapi.AuditRecord{Time: time.Now(), Action: "recover", By: offlineUser(), Detail: "from a backup of " + fault.Time(contents.Newest)}
	if err := staged.leaveInInbox(offlineChange{Audit: note, Restore: true}); err != nil {
		return contents, err
	}
	for _, dir := range slices.Backward(backedUp) { // "ca" last, which marks a whole CA
		if err := os.Rename(staged.file(dir), d.file(dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return contents, err
		}
	}
	return contents, statedir.Sync(d.Path)
}

func (d Dir) writeFile(name string, data []byte) error {
	if err := os.MkdirAll(d.file(path.Dir(name)), 0o700); err != nil {
		return err
	}
	return statedir.Write(d.file(name), data, 0o600)
}

// VerifyBackup reads a backup to its end, and checks the signature of every record. It writes nothing.
func VerifyBackup(r io.Reader, progress *Progress) (Contents, error) {
	return readBackup(r, progress, func(string, []byte) error { return nil })
}

// readBackup gives each file to keep.
func readBackup(r io.Reader, progress *Progress, keep func(name string, data []byte) error) (Contents, error) {
	files := map[string][]byte{}
	err := unpack(r, files, progress)
	var contents Contents
	if err == nil {
		contents, err = describe(files, progress)
	}
	if err != nil {
		return contents, fault.New("pass a whole file from `saltgate backup`", "the backup is unusable: %w", err)
	}
	for name, data := range files {
		progress.count("storing")
		if err := keep(name, data); err != nil {
			return contents, err
		}
	}
	return contents, nil
}

func describe(files map[string][]byte, progress *Progress) (Contents, error) {
	stored, err := statedir.ParseJSON[settings](settingsFile, files[settingsFile])
	root, _ := pem.Decode(files[rootFile])
	if err != nil || root == nil || statedir.IsBlank(files[signerFile]) || statedir.IsBlank(files[storeKeyFile]) {
		return Contents{}, errors.New("it holds no CA")
	}
	trust := &identity.Trust{Realm: stored.Realm}
	trust.Root, err = x509.ParseCertificate(root.Bytes)
	if err != nil {
		return Contents{}, err
	}
	records := store.New("", trust)
	for name, data := range files {
		if path.Dir(name) != journalDir || statedir.IsBlank(data) {
			continue
		}
		progress.count("checking")
		if err := records.LoadRecord(data); err != nil {
			return Contents{}, fmt.Errorf("%s: %w", name, err)
		}
	}
	contents := Contents{
		Root: identity.Fingerprint(trust.Root), Newest: records.NewestChange(), Fleets: fleets.Names(records), Members: map[identity.Role]int{},
	}
	for m := range records.Roster.Each(identity.Name{}) {
		if m.State == record.Active {
			contents.Members[m.Name.Role]++
		}
	}
	return contents, nil
}

func unpack(r io.Reader, files map[string][]byte, progress *Progress) error {
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(io.LimitReader(zipped, maxBackup)); ; {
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
		progress.count("reading")
		files[header.Name], err = io.ReadAll(archive)
		if err != nil {
			return err
		}
	}
	if _, err := io.CopyN(io.Discard, zipped, maxBackupFile); !errors.Is(err, io.EOF) { // reaches the checksum
		return errors.Join(errors.New("it does not end where it should"), err)
	}
	return nil
}
