package trust

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

func named(t *testing.T, what string, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || fault.Hint(err) == "" {
		t.Errorf("%s: want %q and a hint, got %v (hint %q)", what, cause, err, fault.Hint(err))
	}
}

func TestBadInputClosesOnlyItsOwnConnection(t *testing.T) {
	l, ctx := labtest.Site(t, 1, "web1"), t.Context()
	since := l.Minions[0].Status().Since
	direct, cred := l.AddGateway(), issue(l, identity.Minion, "clumsy")
	foreign := testca.New(t).Issue(t, cred.Name)
	foreign.Trust = cred.Trust
	framed := func(body string) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	}
	for _, url := range []string{l.URL, direct.URL()} {
		for what, c := range map[string]struct {
			data  []byte
			cause string
		}{
			"an oversized frame": {binary.BigEndian.AppendUint32(nil, wire.MaxFrame+1), "above the limit"},
			"not MessagePack":    {framed("\xc1"), "malformed frame"},
			"deep nesting":       {framed("\x81\xa1x" + strings.Repeat("\x91", 10_000) + "\xc0"), "nests deeper"},
			"a wrong type":       {framed("\x81\xa4call\x01"), "malformed frame"},
		} {
			clumsy := mustConnect(ctx, l, url, cred)
			l.Check(clumsy.Link.Write(c.data))
			named(t, what, clumsy.closed(), c.cause)
			clumsy.Close()
		}
		_, err := connect(ctx, l, url, foreign)
		named(t, "a foreign certificate", err, "not issued by this Saltgate CA")
		_, err = connect(ctx, l, url, load(l, l.Masters[0].BridgeDir))
		named(t, "a bridge's certificate", err, "not of a minion")
		l.AwaitStatus(url+"/v1/wrong", http.StatusNotFound)
	}
	checkResumption(t, l, direct, cred)
	checkRelayServesOnlyMinions(t, l)
	if got := l.Masters[0].Command("web1", "test.ping"); got["web1"] != "true" || !l.Minions[0].Status().Since.Equal(since) {
		t.Errorf("the bystander answered %v, or lost its connection", got)
	}
}

// checkResumption reconnects with a TLS session cache after a revocation.
func checkResumption(t *testing.T, l *lab.Lab, g *lab.Gateway, cred *identity.Credential) {
	config := testca.Source(cred).ClientTLS(identity.Gateway)
	config.ClientSessionCache = tls.NewLRUClientSessionCache(4)
	dial := func() *client {
		options := &websocket.DialOptions{
			HTTPClient:   &http.Client{Transport: &http.Transport{TLSClientConfig: config}},
			Subprotocols: []string{wire.Direct},
		}
		ws, resp, err := websocket.Dial(t.Context(), g.URL()+wire.ConnectPath, options) //nolint:bodyclose // Dial owns the body
		l.Check(err)
		if resp.TLS.DidResume {
			t.Error("the gateway resumed a TLS session")
		}
		socket := websocket.NetConn(context.Background(), ws, websocket.MessageBinary)
		c := &client{Lab: l, Link: &tunnel.Link{Conn: wire.NewConn(socket, socket)}}
		t.Cleanup(c.Close)
		l.Check(c.Send(wire.Frame{Hello: &wire.Hello{Version: wire.Version}}))
		return c
	}
	live := dial()
	_, err := live.until(func(f wire.Frame) bool { return f.Welcome != nil })
	l.Check(err)
	l.Admin("ca", "revoke", cred.Name.ID)
	named(t, "a live connection", live.closed(), "was revoked")
	named(t, "a new connection", dial().closed(), "was revoked")
}

func checkRelayServesOnlyMinions(t *testing.T, l *lab.Lab) {
	relay := caapi.Route{Addresses: []string{l.URL}, Dial: tunnel.Dialer{}.Relay}
	_, err := caapi.List.Call(t.Context(), caapi.As(testca.Source(load(l, l.Path("centre", "admin"))), relay), caapi.ListRequest{})
	named(t, "an admin through the relay", err, "only minions")
	token, err := enrol.ParseToken(l.Token("--role", "bridge"))
	l.Check(err)
	err = enrol.Request{
		Dir:   t.TempDir(),
		Token: token,
		Role:  identity.Bridge,
		ID:    "outside",
		Route: relay,
		Log:   slog.Default(),
	}.Enrol(
		t.Context(),
	)
	named(t, "a bridge's token through the relay", err, "only minions")
}

func TestFleetsAndTargetsKeepBytesApart(t *testing.T) {
	l, ctx := labtest.New(t), t.Context()
	l.StartCA()
	l.Proxy(l.URL, l.AddGateway("--plain-http"), l.AddGateway("--plain-http"))
	twoFleets(l)
	for _, m := range l.Minions {
		m.Join().Start()
	}
	l.Settle()
	bystander := mustConnect(ctx, l, l.URL, issue(l, identity.Minion, "db1"))
	outsider := mustConnect(ctx, l, l.URL, issue(l, identity.Minion, "db1", "--fleet", "other"))
	for _, c := range []*client{bystander, outsider} {
		_, err := c.until(func(wire.Frame) bool { return c.bridge.Ready })
		l.Check(err)
	}
	master, otherMaster, ran := l.Masters[0], l.Masters[1], newTrail(l)
	for _, m := range l.Masters {
		l.Until("db1 has a key", func() error { return lab.Unless(strings.Contains(m.Try("salt-key", "-L").Out, "db1"), "it has not") })
	}
	master.Async("web1", "file.append", ran.path, "glob")
	ran.await("glob")
	master.Async("-L", "web1", "file.append", ran.path, "list")
	ran.await("glob", "list")
	master.Async("w?b[2-9]*", "file.append", ran.path, "pattern")
	ran.await("glob", "list", "pattern")

	// Jobs come in order, so whatever was sent to these two came before the last.
	everybody := master.Async("*", "test.ping")
	for c, jid := range map[*client]string{bystander: everybody, outsider: otherMaster.Async("*", "test.ping")} {
		f, err := c.until(func(f wire.Frame) bool { return f.Ping == nil && f.Bridges == nil })
		l.Check(err)
		if f.Job == nil {
			t.Fatalf("%s got %+v", c.cred.Name, f)
		}
		if head, _ := message.PeekJob(*f.Job); head.JID != jid || c.manifest.Fleet != c.cred.Name.Fleet || len(c.manifest.Bridges) != 1 {
			t.Errorf("%s got job %s of fleet %s first", c.cred.Name, head.JID, head.Fleet)
		}
	}
	l.Check(outsider.Send(wire.Frame{Call: &wire.Call{Bridge: master.ID, Body: []byte{0x80}}}))
	if f, err := outsider.until(func(f wire.Frame) bool { return f.Answer != nil }); err != nil || f.Answer.Error == "" {
		t.Errorf("a call to the other fleet's bridge got %+v, %v", f.Answer, err)
	}
	for _, m := range l.Minions {
		if got := m.Call("pillar.items"); !strings.Contains(got, `"`+m.Fleet+`"`) {
			t.Errorf("%s of %s has the pillar %s", m.ID, m.Fleet, got)
		}
	}
}

func TestStalledShimCostsOthersNothing(t *testing.T) {
	l, ctx := labtest.NewWithStandIns(t), t.Context()
	l.StartCA()
	l.Admin("ca", "fleet", "--job-expiry", "10m")
	l.Populate(1, "web1")
	url := l.Gateways[0].URL()
	if l.Minions[0].Status().Gateway != l.Gateways[0].ID {
		url = l.Gateways[1].URL()
	}
	stalled := mustConnect(ctx, l, url, issue(l, identity.Minion, "stalled"))
	for range wire.JobWindow + 10 {
		l.Masters[0].Async("*", "test.echo", strings.Repeat("x", 1000))
	}
	if got := l.Masters[0].Command("web1", "test.ping"); got["web1"] != "true" {
		t.Fatalf("beside a stalled shim, a ping got %v", got)
	}
	jobs := 0
	count := func(f wire.Frame) bool {
		if f.Job != nil {
			jobs++
		}
		return jobs == wire.JobWindow
	}
	_, err := stalled.until(count)
	l.Check(err)
	l.Check(stalled.Send(wire.Frame{Fetch: &wire.Fetch{}})) // its answer comes after any job that is due
	_, err = stalled.until(func(f wire.Frame) bool { count(f); return f.Answer != nil })
	if err != nil || jobs != wire.JobWindow {
		t.Errorf("it was sent %d jobs, and has room for %d: %v", jobs, wire.JobWindow, err)
	}

	l.Masters[0].Bridge.Signal(syscall.SIGSTOP) // so that no call is answered
	for range 2 * wire.MaxCalls {               // a signal takes a moment
		l.Check(stalled.Send(wire.Frame{Call: &wire.Call{Bridge: l.Masters[0].ID}}))
	}
	named(t, "too many calls", stalled.closed(), "calls are unanswered")
}

func TestManyMinionsBehindOneAddressAreNotThrottled(t *testing.T) {
	count := 100
	if labtest.Long {
		count = 1000
	}
	l := labtest.NewWithStandIns(t)
	l.StartCA()
	g := l.AddGateway()
	token, err := enrol.ParseToken(l.Token("--uses", fmt.Sprint(count)))
	l.Check(err)
	route := caapi.Route{Addresses: []string{g.URL()}, Dial: tunnel.Dialer{}.Relay}
	started := time.Now()
	each := func(do func(ctx context.Context, id string) error) {
		var all errgroup.Group
		all.SetLimit(50)
		for i := range count {
			all.Go(func() error { return do(t.Context(), fmt.Sprint("m", i)) })
		}
		l.Check(all.Wait())
	}
	each(func(ctx context.Context, id string) error { // with no Wait, so one refusal fails
		return enrol.Request{Dir: l.Path(id), Token: token, Role: identity.Minion, ID: id, Route: route, Log: slog.Default()}.Enrol(ctx)
	})
	mustConnect(t.Context(), l, g.URL(), issue(l, identity.Minion, "last")) // the gateway has read the roster to here
	each(func(ctx context.Context, id string) error {
		cred, err := identity.Load(l.Path(id))
		if err == nil {
			_, err = connect(ctx, l, g.URL(), cred)
		}
		return err
	})
	t.Logf("%d minions enrolled and connected in %s", count, time.Since(started).Round(time.Millisecond))
	l.Until("the gateway reports them all", func() error {
		s := l.Status().Gateways[0]
		return lab.Unless(s.Connections == count+1, "%+v", s)
	})
}
