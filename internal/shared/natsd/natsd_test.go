package natsd_test

import (
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

func TestOnlyServicesLogIn(t *testing.T) {
	onBoth(t, func(t *testing.T, ca *testca.CA, addr net.Addr) {
		for _, name := range []identity.Name{caName, gatewayName, adminName, bridgeName} {
			if _, err := logIn(t, ca.Issue(t, name), addr); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		foreign := testca.New(t).Issue(t, gatewayName)
		foreign.Trust = ca.Trust // so that it is the server that refuses
		for why, cred := range map[string]*identity.Credential{
			"a minion":             ca.Issue(t, identity.NewName(identity.Minion, "a", "web")),
			"an expired gateway":   ca.IssueAt(t, gatewayName, time.Now().Add(-2*time.Hour), time.Hour),
			"another CA's gateway": foreign,
			"a stolen certificate": {Name: gatewayName, Trust: ca.Trust, Key: foreign.Key, Chain: ca.Issue(t, gatewayName).Chain},
		} {
			if _, err := logIn(t, cred, addr); err == nil {
				t.Errorf("%s logged in", why)
			}
		}
	})
}

func TestRevocationEndsEveryConnection(t *testing.T) {
	t.Parallel()
	ca := testca.New(t)
	gateway := ca.Issue(t, gatewayName)
	var revoked atomic.Bool
	config := embeddedConfig(t, ca)
	config.Admit = func(name identity.Name, key seal.PublicKey) error {
		if revoked.Load() {
			return errors.New("revoked")
		}
		return testca.Member(gateway).Admit(name, key)
	}
	s := startEmbedded(t, config)
	if _, err := logIn(t, ca.Issue(t, gatewayName), s.Addr()); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a key that is not on the roster gave %v", err)
	}
	var conns []*nats.Conn
	for _, cred := range []*identity.Credential{gateway, gateway, ca.Issue(t, caName)} {
		c, err := logIn(t, cred, s.Addr())
		check(t, err)
		conns = append(conns, c)
	}
	revoked.Store(true)
	s.Kick(gatewayName)
	eventually(t, func() error {
		if !conns[0].IsClosed() || !conns[1].IsClosed() {
			return errors.New("a revoked gateway is still connected")
		}
		return nil
	})
	check(t, conns[2].Flush())
	if _, err := logIn(t, gateway, s.Addr()); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("logging in again gave %v", err)
	}
}

func TestStartRefusesAnAddressThatItCannotUse(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	config := embeddedConfig(t, testca.New(t))
	for _, config.Listen = range []string{"4222", "127.0.0.1:nats", "127.0.0.1:65536", taken.Addr().String()} {
		if s, err := natsd.Start(config); err == nil {
			s.Stop()
			t.Errorf("it started on %q", config.Listen)
		} else if fault.Hint(err) == "" {
			t.Errorf("%q: %v has no hint", config.Listen, err)
		}
	}
}
