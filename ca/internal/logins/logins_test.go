package logins

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

func TestAFleetThatRevokesWithoutEndCrowdsOutOnlyItsOwn(t *testing.T) {
	ca := testca.New(t)
	members, cut := roster.New(ca.Trust), time.Now()
	revoke := func(role identity.Role, fleet, id string) {
		cut = cut.Add(time.Second)
		m := record.Member{Name: identity.NewName(role, fleet, id), State: record.Revoked, Cuts: 1, LastCut: cut}
		key := record.MemberKey(m.Name)
		check(t, members.Apply(key, testca.Sign(t, ca, key, 1, m)))
	}
	revoke(identity.Admin, "", "admin")
	revoke(identity.Bridge, "quiet", "quiet")
	revoke(identity.Minion, "quiet", "minion")
	for i := range 10 {
		revoke(identity.Bridge, "loud", fmt.Sprint("loud", i))
	}
	revoked, leftOut := revocations(members, 4)
	var ids []string
	for _, r := range revoked {
		ids = append(ids, r.Name.ID)
	}
	if got := strings.Join(ids, " "); got != "loud9 quiet admin loud8" || leftOut != 8 {
		t.Errorf("it keeps %s, and leaves out %d", got, leftOut)
	}
}

func TestAReplicaThatLagsSignsNothing(t *testing.T) {
	ca, quiet := testca.New(t), slog.New(slog.DiscardHandler)
	self := testca.Source(ca.Issue(t, identity.NewName(identity.NATS, "", "nats")))
	server, err := natsd.Start(natsd.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Self: self, Log: quiet})
	check(t, err)
	t.Cleanup(server.Stop)
	self = testca.Source(ca.Issue(t, identity.NewName(identity.CA, "", "ca")))
	conn, err := bus.Connect(t.Context(), []string{"tls://" + server.Addr().String()}, self, quiet)
	check(t, err)
	t.Cleanup(conn.Close)
	check(t, conn.CreateStreams(t.Context(), 0))
	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	accounts := natsd.NewAccounts(seal.NewSecret())
	replica := func() *Service {
		records := store.New(store.Journal(t.TempDir()), ca.Trust)
		records.Conn, records.Signer = conn, func() record.Signer { return ca.Signer }
		return &Service{Store: records, Accounts: accounts, Tally: tally.New(quiet)}
	}
	follow := func(s *Service) {
		following.Go(func() { s.Store.Follow(t.Context(), "roster.", func() {}, s.Tally) })
	}

	first, lagging := replica(), replica()
	follow(first)
	name := identity.NewName(identity.Gateway, "", "edge")
	_, err = store.Update(t.Context(), first.Store, record.MemberKey(name), func(m *record.Member) error {
		*m = record.Member{Name: name, State: record.Revoked}
		return nil
	})
	check(t, err)
	check(t, first.Refresh(t.Context()))

	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if err := lagging.Refresh(ctx); err == nil || lagging.current.Load() != nil {
		t.Fatalf("it has signed accounts without the revocation (%v)", err)
	}
	follow(lagging)
	check(t, lagging.Refresh(t.Context()))
	if !bytes.Equal(lagging.current.Load().Sum(), first.current.Load().Sum()) {
		t.Error("the replicas sign different accounts")
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
