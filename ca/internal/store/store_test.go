package store

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestStore(t *testing.T, authority *testca.CA) *Store {
	s := New(Journal(t.TempDir()), authority.Trust)
	s.Signer = func() record.Signer { return authority.Signer }
	noError(t, s.Load(slog.Default()))
	return s
}

func TestAReplicaThatMissedARevocationCannotUndoIt(t *testing.T) {
	authority := testca.New(t)
	s := newTestStore(t, authority)
	m := testca.Member(authority.Issue(t, identity.NewName(identity.Bridge, "", "b")))
	key, version := record.MemberKey(m.Name), uint64(time.Now().Add(time.Hour).UnixMilli())
	for _, step := range []struct {
		written, want record.State
		enrolled      int64
	}{{record.Revoked, record.Revoked, 1}, {record.Active, record.Revoked, 1}, {record.Active, record.Active, 2}} {
		m.State, m.Enrolled, version = step.written, time.Unix(step.enrolled, 0), version+10
		newest, err := s.learn(key, testca.Sign(t, authority, key, version, m), true)
		outvoted := step.written != step.want
		got := s.Roster.Member(m.Name).State
		if got != step.want || errors.Is(err, errBehind) != outvoted || newest.version > version != outvoted {
			t.Errorf("%+v: it is %s at version %d: %v", step, got, newest.version-version, err)
		}
	}
}
