package natsd_test

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

const patience = time.Minute

var (
	quiet    = slog.New(slog.DiscardHandler)
	accounts = natsd.NewAccounts(seal.NewSecret())

	natsName    = identity.NewName(identity.NATS, "", "nats")
	caName      = identity.NewName(identity.CA, "", "ca")
	gatewayName = identity.NewName(identity.Gateway, "", "edge")
	adminName   = identity.NewName(identity.Admin, "", "root")
	bridgeName  = identity.NewName(identity.Bridge, "a", "master")
)

func admitAll(identity.Name, seal.PublicKey) error { return nil }

func embeddedConfig(t *testing.T, ca *testca.CA) natsd.Config {
	return natsd.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Self: testca.Source(ca.Issue(t, natsName)), Admit: admitAll, Log: quiet}
}

func startEmbedded(t *testing.T, config natsd.Config) *natsd.Server {
	s, err := natsd.Start(config)
	check(t, err)
	t.Cleanup(s.Stop)
	return s
}

func writeFile(t *testing.T, node natsd.Stock) string {
	var text strings.Builder
	node.Accounts = accounts
	check(t, node.Write(&text))
	path := filepath.Join(t.TempDir(), "nats.conf")
	check(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}

// startFile runs a stock server from nothing but that file.
func startFile(t *testing.T, path string) *server.Server {
	options, err := server.ProcessConfigFile(path)
	check(t, err)
	options.NoSigs = true
	s, err := server.NewServer(options)
	check(t, err)
	s.Start()
	t.Cleanup(func() { stop(s) })
	if !s.ReadyForConnections(patience) {
		t.Fatal("the server did not start")
	}
	return s
}

func stop(servers ...*server.Server) {
	for _, s := range servers {
		s.Shutdown()
		s.WaitForShutdown()
	}
}

// startStock runs a server that a CA has given its accounts.
func startStock(t *testing.T, ca *testca.CA, node natsd.Stock) *server.Server {
	node.StoreDir = filepath.Join(t.TempDir(), `a "b" \ $c #d`)
	node.Listen, node.Identity = "127.0.0.1:-1", testca.Save(t, ca.Issue(t, natsName))
	s := startFile(t, writeFile(t, node))
	if dir := s.JetStreamConfig().StoreDir; filepath.Dir(dir) != node.StoreDir {
		t.Fatalf("the store is in %q, want %q", dir, node.StoreDir)
	}
	system := supply(t, ca, s.Addr(), 2)
	defer system.Close()
	eventually(t, func() error { return tryLogIn(t, ca.Issue(t, gatewayName), s.Addr()) })
	return s
}

// supply gives the cluster an edition of the accounts, as a CA does.
func supply(t *testing.T, ca *testca.CA, addr net.Addr, number int64, revoked ...natsd.Revocation) *bus.Conn {
	edition, err := accounts.Edition(number, revoked)
	check(t, err)
	cred := ca.Issue(t, caName)
	_, login, err := accounts.CALogins(caName, cred.Chain[0].NotAfter)
	check(t, err)
	system := connect(t, cred.WithLogin(login), addr)
	check(t, accounts.Supply(system, func() *natsd.Edition { return edition }))
	return system
}

// withLogin adds the login that a CA would give with the certificate, unless cred has one.
func withLogin(t *testing.T, cred *identity.Credential) *identity.Credential {
	login, err := accounts.Login(testca.Member(cred), cred.Chain[0].NotAfter)
	if cred.Name.Role == identity.CA {
		login, _, err = accounts.CALogins(cred.Name, cred.Chain[0].NotAfter)
	}
	check(t, err)
	return cred.WithLogin(cmp.Or(cred.Login, login))
}

// onBoth runs test against each kind of server.
func onBoth(t *testing.T, test func(t *testing.T, ca *testca.CA, addr net.Addr)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		ca := testca.New(t)
		test(t, ca, startEmbedded(t, embeddedConfig(t, ca)).Addr())
	})
	t.Run("stock", func(t *testing.T) {
		t.Parallel()
		ca := testca.New(t)
		test(t, ca, startStock(t, ca, natsd.Stock{Name: "lone"}).Addr())
	})
}

func connect(t *testing.T, cred *identity.Credential, addrs ...net.Addr) *bus.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var urls []string
	for _, addr := range addrs {
		urls = append(urls, "tls://"+addr.String())
	}
	c, err := bus.Connect(ctx, urls, testca.Source(withLogin(t, cred)), quiet)
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

// logIn tries once, where bus.Connect would keep trying.
func logIn(t *testing.T, cred *identity.Credential, addr net.Addr) (*nats.Conn, error) {
	login := withLogin(t, cred).Login
	c, err := nats.Connect("tls://"+addr.String(), nats.Secure(testca.Source(cred).ClientTLS(identity.NATS)),
		nats.UserJWT(func() (string, error) { return login, nil }, func([]byte) ([]byte, error) { return nil, nil }),
		nats.NoReconnect(), nats.Timeout(patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err == nil {
		t.Cleanup(c.Close)
	}
	return c, err
}

func tryLogIn(t *testing.T, cred *identity.Credential, addr net.Addr) error {
	c, err := logIn(t, cred, addr)
	if err == nil {
		c.Close()
	}
	return err
}

func eventually(t *testing.T, f func() error) {
	t.Helper()
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(patience); ; <-tick.C {
		if err := f(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
