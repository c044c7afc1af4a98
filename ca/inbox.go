package ca

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// offlineChange is what a command leaves in the inbox, for the CA that next runs on the directory.
type offlineChange struct {
	statedir.Format
	Records [][]byte          `json:"records"`
	Audit   caapi.AuditRecord `json:"audit"`
	Restore bool              `json:"restore,omitempty"` // the directory was filled from a backup
}

// offlineUser is who the audit log says has made it.
func offlineUser() string {
	host, _ := os.Hostname() // the rest still tells something
	name := fmt.Sprint(os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	return fmt.Sprintf("offline command of %s on %s", cmp.Or(os.Getenv("SUDO_USER"), name), host)
}

func (d Dir) leaveInInbox(change offlineChange) error {
	if err := os.MkdirAll(d.file(inboxDir), 0o700); err != nil {
		return err
	}
	change.Format = statedir.Current
	name := fmt.Sprintf("%d-%d.json", time.Now().UnixNano(), os.Getpid())
	return statedir.WriteJSON(filepath.Join(d.file(inboxDir), name), change)
}

// readInbox takes in what offline commands have done.
func (s *server) readInbox(ctx context.Context) error {
	paths, err := store.ListFiles(s.Dir.file(inboxDir))
	for _, path := range paths {
		statedir.DropBlank(s.Log, path)
		s.tally.NoteError(ctx, "cannot take in an offline change", s.takeOfflineChange(ctx, path), "file", path)
	}
	return err
}

func (s *server) takeOfflineChange(ctx context.Context, path string) error {
	change, err := statedir.ReadJSON[offlineChange](path)
	if err != nil {
		return err
	}
	for _, data := range change.Records {
		if err := s.store.Import(ctx, data); err != nil {
			return err
		}
	}
	if change.Restore {
		if err := errors.Join(s.recovery.Begin(ctx), s.fleets.RotateAll(ctx)); err != nil {
			return err
		}
	}
	if err := s.store.FlushJournal(); err != nil { // or a backup would lack what the inbox no longer has
		return err
	}
	if err := s.audit.Write(ctx, change.Audit); err != nil {
		return err
	}
	return os.Remove(path)
}
