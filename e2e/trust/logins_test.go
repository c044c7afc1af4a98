package trust

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// stockCluster is three stock nats-servers, whose files nobody touches.
type stockCluster struct {
	*lab.Lab
	ctx   context.Context
	nodes []lab.Node
}

func (c stockCluster) connect(cred *identity.Credential) *bus.Conn {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.ctx, time.Minute)
	defer cancel()
	conn, err := bus.Connect(ctx, strings.Split(lab.URLs(c.nodes, 1), ","), testca.Source(cred), slog.New(slog.DiscardHandler))
	c.Check(err)
	c.Cleanup(conn.Close)
	return conn
}

// isRefused reports whether every node turns cred away.
func (c stockCluster) isRefused(cred *identity.Credential) error {
	for _, node := range c.nodes {
		conn, err := nats.Connect(node.URL, nats.Secure(testca.Source(cred).ClientTLS(identity.NATS)), nats.NoReconnect(),
			nats.UserJWT(func() (string, error) { return cred.Login, nil }, func([]byte) ([]byte, error) { return nil, nil }))
		conn.Close()
		if !errors.Is(err, nats.ErrAuthorization) {
			return lab.Unless(false, "%s answers %s with %v", node.Name, cred.Name, err)
		}
	}
	return nil
}

// isCutBy checks that change ends a connection of each of creds, and lets none of them in again.
func (c stockCluster) isCutBy(change func(), creds ...*identity.Credential) {
	c.Helper()
	var conns []*bus.Conn
	for _, cred := range creds {
		conns = append(conns, c.connect(cred))
	}
	change()
	changed := time.Now()
	for i, cred := range creds {
		c.Until(cred.Name.String()+" is shut out", func() error {
			return errors.Join(lab.Unless(!conns[i].IsConnected(), "it is connected"), c.isRefused(cred))
		})
		conns[i].Close()
	}
	c.Logf("shut out after %s", time.Since(changed).Round(time.Millisecond))
}

func TestAStockClusterFollowsTheRoster(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.Admin("ca", "init", "--url", l.URL)
	c := stockCluster{l, t.Context(), l.StartStockCluster()}
	l.StartCA("--nats-url", lab.URLs(c.nodes, 0))
	gateway := l.AddGateway("--plain-http")
	l.Proxy(l.URL, gateway)
	master, web1 := l.NewMaster("shop").Start(), l.NewMinion("shop", "web1", "")
	web1.Join()
	web1.Start()
	l.Settle()
	master.Ping(web1) // in a fleet that is younger than the nodes' files

	labtest.Step(t, l, "a revocation", func() {
		revoked := []*identity.Credential{
			issue(l, identity.Bridge, "b", "--fleet", "shop"), issue(l, identity.Gateway, "g"), issue(l, identity.Admin, "a"),
		}
		c.isCutBy(func() {
			for _, cred := range revoked {
				l.Admin("ca", "revoke", cred.Name.ID)
			}
		}, revoked...)
		c.connect(issue(l, identity.Gateway, "g"))
		l.Check(c.isRefused(revoked[1]))
	})
	labtest.Step(t, l, "a change of key", func() {
		c.isCutBy(func() { l.Run(l.Saltgate, "rekey", "--dir", gateway.Dir) }, load(l, gateway.Dir))
		master.AwaitPing(web1)
	})
	labtest.Step(t, l, "a fleet is suspended and resumed, and another deleted", func() {
		c.isCutBy(func() {
			l.Admin("fleets", "suspend", "shop")
			l.Admin("fleets", "delete", "gone", "--yes")
		}, load(l, master.BridgeDir), issue(l, identity.Bridge, "b", "--fleet", "gone"))
		l.Admin("fleets", "resume", "shop")
		master.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready })
		master.AwaitPing(web1)
	})
	labtest.Step(t, l, "a fleet that floods is shut out", func() {
		flooder := issue(l, identity.Bridge, "b", "--fleet", "noisy")
		l.Admin("ca", "fleet", "noisy", "--max-nats-messages-per-second", "200")
		c.isCutBy(func() { labtest.FloodUntilCut(l, c.connect(flooder), "noisy") }, flooder)
		master.Ping(web1)
	})
	labtest.Step(t, l, "a node's certificate ends with its issuer", func() { checkNodeEndsWithAdmin(c) })
	labtest.Step(t, l, "services log in while the CA is down", func() {
		l.Centre.Kill()
		for _, part := range []*lab.Process{gateway.Process, master.Bridge} {
			part.Kill()
			part.Start()
		}
		l.Settle()
		master.AwaitPing(web1)
	})
}

func checkNodeEndsWithAdmin(c stockCluster) {
	l, leaver := c.Lab, c.Path("leaver")
	l.Admin("ca", "issue", "--role", "admin", "--id", "leaver", "--out", leaver)
	l.Run(l.Saltgate, "ca", "issue", "--dir", leaver, "--role", "nats", "--id", "theirs", "--host", "127.0.0.1", "--out", l.Path("theirs"))
	lost := issue(l, identity.NATS, "lost", "--host", "127.0.0.1")
	issue(l, identity.NATS, "kept", "--host", "127.0.0.1")
	c.isCutBy(func() {
		l.Admin("ca", "revoke", "lost")
		if r := l.TryAdmin("ca", "revoke", "leaver"); r.Status != 0 || !strings.Contains(r.Err, "theirs") {
			l.Errorf("the admin's revocation does not name its node: %+v", r)
		}
	}, lost, load(l, l.Path("theirs")))
	var states []string
	for _, node := range lab.Decode[[]caapi.Entry](l, l.Admin("ca", "list", "--role", "nats", "--json")) {
		states = append(states, node.ID+"="+string(node.State))
	}
	if got, want := strings.Join(states, " "), "kept=active lost=revoked nats1=active nats2=active nats3=active theirs=revoked"; got != want {
		l.Errorf("the nodes are %s, want %s", got, want)
	}
	labtest.Refused(l, l.Try(l.Saltgate, "rekey", "--dir", l.Path("theirs")), "was revoked")
}
