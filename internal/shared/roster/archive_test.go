package roster

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestAnArchiveOutlastsARestartAndATornEnd(t *testing.T) {
	authority, dir := testca.New(t), t.TempDir()
	name := identity.NewName(identity.Minion, "", "web1")
	key := record.MemberKey(name)
	signed := func(version uint64, state record.State) []byte {
		return testca.Sign(t, authority, key, version, record.Member{Name: name, State: state})
	}
	restart := func() *Roster {
		r := New(authority.Trust)
		r.Archive = OpenArchive(dir)
		return r
	}
	take := func(r *Roster, data []byte) {
		t.Helper()
		if err := errors.Join(r.Apply(key, data), r.Archive.Save()); err != nil {
			t.Fatal(err)
		}
	}
	everything := func(uint64) bool { return true }

	first := restart()
	take(first, signed(1, record.Active))
	take(first, signed(2, record.Revoked))
	path := filepath.Join(dir, archiveFile)
	whole, _ := os.ReadFile(path)
	if err := os.WriteFile(path, append(whole, whole[:40]...), 0o600); err != nil {
		t.Fatal(err)
	}

	second := restart()
	if err := second.Apply(key, signed(1, record.Active)); err == nil || second.Member(name).State != "" {
		t.Errorf("a restart lets an older record in, or admits by the archive: %v", err)
	}
	take(second, signed(3, record.Revoked))
	if kept := restart().Archive.Select(everything); len(kept) != 1 || record.Peek(kept[0]).Version != 3 {
		t.Errorf("it has %d records", len(kept))
	}

	last, _ := record.Record[record.Member]{Key: key, Version: 4, Value: record.Member{Name: name}, Gone: true}.Sign(authority.Signer)
	take(second, last)
	if kept := restart().Archive.Select(everything); len(kept) != 0 || second.Member(name).State != "" {
		t.Errorf("it has %d records of a member that is forgotten", len(kept))
	}
}

func TestWhatWasForgottenWhileAPartWasAwayIsDropped(t *testing.T) {
	authority := testca.New(t)
	r := New(authority.Trust)
	r.Archive = OpenArchive(t.TempDir())
	reader := r.Reader(bus.Any, tally.New(slog.New(slog.DiscardHandler)), nil)
	store := func(id string, age time.Duration, state record.State) identity.Name {
		name := identity.NewName(identity.Minion, "", id)
		key, version := record.MemberKey(name), uint64(time.Now().Add(-age).UnixMilli())
		reader.Each(bus.Stored{Subject: bus.Record(key), Data: testca.Sign(t, authority, key, version, record.Member{Name: name, State: state})})
		return name
	}
	old, recent, active := store("old", 2*keepMissing, record.Revoked), store("recent", 0, record.Revoked), store("active", 0, record.Active)
	reader.Live(true)
	reader.Live(false)
	reader.Live(true)
	if r.Member(old).State != "" || r.Member(recent).State != "" || r.Member(active).State != record.Active {
		t.Errorf("it lists %v", r.Select(identity.Name{}))
	}
	if r.Archive.version(record.MemberKey(old)) != 0 || r.Archive.version(record.MemberKey(recent)) == 0 {
		t.Errorf("the archive has %v", r.Archive.versions)
	}
}
