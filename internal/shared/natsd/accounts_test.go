package natsd_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

func awaitRefusal(t *testing.T, cred *identity.Credential, addr net.Addr) {
	t.Helper()
	eventually(t, func() error {
		if err := tryLogIn(t, cred, addr); !errors.Is(err, nats.ErrAuthorization) {
			return fmt.Errorf("%s logs in with %w", cred.Name, err)
		}
		return nil
	})
}

func TestNothingBringsARevokedLoginBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	for i := range s.nodes {
		s.start(i)
	}
	revoked, other := s.ca.Issue(t, bridgeName), s.ca.Issue(t, gatewayName)
	if err := tryLogIn(t, revoked, s.addr(0)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a node's file alone answers a bridge with %v", err)
	}
	lagging := supply(t, s.ca, s.addr(0), 10)
	for i := range s.nodes {
		eventually(t, func() error { return tryLogIn(t, revoked, s.addr(i)) })
	}
	stop(s.running[2])
	current := supply(t, s.ca, s.addr(0), 11, natsd.Revocation{Name: bridgeName, Keys: natsd.AllKeys})
	awaitRefusal(t, revoked, s.addr(0))
	awaitRefusal(t, revoked, s.addr(1))
	current.Close()

	// A replica of the CA that lags is now the only one. It sends two messages to each node that asks.
	sent := lagging.Stats().OutMsgs
	eventually(t, func() error {
		if err := tryLogIn(t, revoked, s.addr(0)); !errors.Is(err, nats.ErrAuthorization) {
			t.Fatalf("an older edition has let it back: %v", err)
		}
		if lagging.Stats().OutMsgs < sent+8 {
			return errors.New("the nodes have not asked twice")
		}
		return nil
	})
	lagging.Close()

	s.start(2) // it has missed the revocation, and no CA runs
	awaitRefusal(t, revoked, s.addr(2))

	stop(s.running...)
	s.start(0)
	check(t, tryLogIn(t, other, s.addr(0)))
	if err := tryLogIn(t, revoked, s.addr(0)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("under a new file it logs in with %v", err)
	}
}

func TestANodesLoginCannotChangeTheAccounts(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.start(0)
	supply(t, s.ca, s.addr(0), 10)
	node := s.ca.Issue(t, natsName)
	eventually(t, func() error { return tryLogIn(t, node, s.addr(0)) })
	c, err := logIn(t, node, s.addr(0))
	check(t, err)
	check(t, c.Publish("$SYS.REQ.CLAIMS.UPDATE", nil))
	check(t, c.Flush())
	if err := c.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), "CLAIMS.UPDATE") {
		t.Errorf("it got %v", err)
	}
}
