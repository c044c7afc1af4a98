package roster_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd/natsdtest"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

func TestASparseRosterKnowsAllThatItHasNotRead(t *testing.T) {
	nats := natsdtest.Start(t)
	store := func(key string, data []byte) { check(t, nats.AsCA.Store(t.Context(), bus.Record(key), data)) }
	put := func(name identity.Name, version uint64, state record.State) {
		key := record.MemberKey(name)
		store(key, testca.Sign(t, nats.CA, key, version, record.Member{Name: name, State: state}))
	}
	gateway, bridge := identity.NewName(identity.Gateway, "", "gw"), identity.NewName(identity.Bridge, "a", "master")
	for _, name := range []identity.Name{gateway, bridge, web} {
		put(name, 1, record.Active)
	}
	store(record.ManifestKey("a"), testca.Sign(t, nats.CA, record.ManifestKey("a"), 1, record.Manifest{Fleet: "a"}))
	for i := range 5 {
		put(identity.NewName(identity.Minion, "a", fmt.Sprint("later", i)), 1, record.Active)
	}

	conn, r := nats.Connect(identity.Gateway), roster.NewSparse(nats.CA.Trust, roster.OpenArchive(t.TempDir()))
	r.Recent = 2
	told, live := make(chan record.Member, 100), make(chan bool, 100)
	r.OnMember = func(_, now record.Member) {
		if now.Name.Role == identity.Minion {
			told <- now
		}
	}
	reading := task.NewGroup(t.Context())
	defer reading.Stop()
	reading.Go(func(ctx context.Context) {
		conn.Tail(ctx, r.Reader(conn, tally.New(slog.New(slog.DiscardHandler)), func(isLive bool) { live <- isLive }))
	})
	if !<-live || !r.Has(gateway) || !r.Has(bridge) || r.Manifest("a").Version != 1 {
		t.Fatal("it lacks an old part or manifest")
	}
	if held := r.MinionIDs("a"); len(told) != 2 || len(held) > 0 {
		t.Fatalf("it has read %d minions, and holds %q", len(told), held)
	}

	entry, err := r.LookUp(t.Context(), conn, web)
	if err != nil || entry.Value.State != record.Active || r.CheckCurrent(entry) != nil {
		t.Fatalf("an old minion is %+v, %v", entry, err)
	}
	if stranger, err := r.LookUp(t.Context(), conn, identity.NewName(identity.Minion, "b", web.ID)); err != nil || stranger.Value.State != "" {
		t.Errorf("a stranger is %+v, %v", stranger, err)
	}

	put(web, 2, record.Revoked)
	for m := range told {
		if m.Name == web && m.State == record.Revoked {
			break
		}
	}
	if err := r.CheckCurrent(entry); !errors.Is(err, roster.ErrChanged) {
		t.Errorf("an entry from before the revocation gives %v", err)
	}
	for why, data := range map[string][]byte{
		"the old version":     testca.Sign(t, nats.CA, webKey, 1, entry.Value),
		"another CA's record": testca.Sign(t, testca.New(t), webKey, 9, entry.Value),
	} {
		store(webKey, data)
		if got, err := r.LookUp(t.Context(), conn, web); err == nil {
			t.Errorf("%s gives %+v", why, got)
		}
	}
	_, err = nats.AsCA.Request("$JS.API.STREAM.PURGE."+string(bus.RosterStream), nil, time.Minute)
	check(t, err)
	if _, err := r.LookUp(t.Context(), conn, web); err == nil {
		t.Error("a member that NATS has lost passes for a stranger")
	}
}
