package trust

import (
	"bytes"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/minionshim"
)

func TestMinionActsOnlyAsItself(t *testing.T) {
	l, ctx := labtest.New(t), t.Context()
	l.Write(l.Path("pillar", labtest.Fleet, "top.sls"), "base:\n  victim: [victim]\n  thief: [thief]\n")
	l.Write(l.Path("pillar", labtest.Fleet, "victim.sls"), "secret: of-the-victim\n")
	l.Write(l.Path("pillar", labtest.Fleet, "thief.sls"), "secret: of-the-thief\n")
	l.StartCA()
	l.Populate(1, "victim")
	thief := mustConnect(ctx, l, l.URL, issue(l, identity.Minion, "thief"))
	checkLoads(thief)
	checkCopiedKey(thief)
	checkLateReplay(thief)
	checkSession(thief, mustConnect(ctx, l, l.URL, issue(l, identity.Minion, "other")))
	checkOtherRoles(ctx, l, thief.cred)
	checkLocalUser(ctx, l, l.Minions[0])
	l.Masters[0].Command("victim", "test.ping")
	if got := l.Minions[0].Call("pillar.items"); !strings.Contains(got, "of-the-victim") {
		t.Errorf("the victim's own pillar is %s", got)
	}
}

func pillarOf(id string) salt.Map {
	return fields("cmd", "_pillar", "id", id, "ver", "2", "saltenv", "base").With("grains", fields("id", id).Pack())
}

// openSession signs a request that asks for one, as a new process of c's shim would.
func openSession(c *client) message.Session {
	box, head := seal.NewSecret().Box(), c.head(c.cred.Name.ID, message.KindTime)
	head.Box = box.Public()
	x, sealed, err := message.SealRequest(head, nil, c.manifest.RequestKey, c.cred.Key)
	c.Check(err)
	session, err := message.OpenSession(box, c.exchange(x, sealed, nil).Session)
	c.Check(err)
	return session
}

// checkCopiedKey plays somebody who has a copy of a minion's key, and sees the traffic of its real shim.
func checkCopiedKey(c *client) {
	genuine, copied := openSession(c), openSession(c)
	x, sealed, err := genuine.SealRequest(c.head(c.cred.Name.ID, message.KindTime), nil)
	c.Check(err)
	if _, _, err := copied.OpenRequest(x.ID, sealed.Head); !errors.Is(err, seal.ErrForged) {
		c.Errorf("opening the real shim's request with a copy of its key gave %v", err)
	}
	if r := c.exchange(x, sealed, copied.Box()); r.Status != "" {
		c.Errorf("a request with another session's box got %+v", r)
	}
	c.Masters[0].Bridge.Says("session refused")
	if r := c.exchange(x, sealed, genuine.Box()); r.Status != message.OK {
		c.Errorf("the real shim's request then got %+v", r)
	}
}

// checkLateReplay repeats a request that must run once, when the bridge no longer knows that it has had it.
func checkLateReplay(c *client) {
	head := c.head(c.cred.Name.ID, message.KindTime)
	head.Hold = true
	x, sealed, err := message.SealRequest(head, nil, c.manifest.RequestKey, c.cred.Key)
	c.Check(err)
	if r := c.exchange(x, sealed, nil); r.Status != message.OK {
		c.Fatalf("the request got %+v", r)
	}
	c.step(message.Step{Op: message.Done, Exchange: x.ID})
	for range 100 {
		c.request(c.cred.Name.ID, message.KindTime, nil)
	}
	if r := c.exchange(x, sealed, nil); r.Status != message.Unsure || r.Floor <= head.Counter {
		c.Errorf("its replay got %+v, on which a shim may send it again", r)
	}
}

func checkSession(owner, other *client) {
	session := openSession(owner)
	var x message.Exchange
	var sealed message.Sealed
	var err error
	ask := func(over *client, as string) message.Reply {
		x, sealed, err = session.SealRequest(over.head(as, message.KindTime), nil)
		over.Check(err)
		return over.exchange(x, sealed, session.Box())
	}
	if r := ask(owner, "thief"); r.Status != message.OK {
		owner.Errorf("a request in the session got %+v", r)
	}
	other.Until("the bridge knows the other minion", func() error {
		return lab.Unless(other.request("other", message.KindTime, nil).Status == message.OK, "it does not")
	})
	for what, r := range map[string]message.Reply{
		"a replay":                     owner.exchange(x, sealed, session.Box()),
		"another name in the session":  ask(owner, "victim"),
		"the session on another's way": ask(other, "other"),
	} {
		if r.Status != "" {
			owner.Errorf("%s got %+v", what, r)
		}
	}
}

func checkLoads(thief *client) {
	events := thief.Masters[0].Listen()
	var pillar message.Reply
	thief.Until("the thief's key is filed", func() error {
		pillar = thief.salt(pillarOf("victim"))
		return lab.Unless(pillar.Status == message.OK, "%+v", pillar)
	})
	if !bytes.Contains(pillar.Body, []byte("of-the-thief")) || bytes.Contains(pillar.Body, []byte("victim")) {
		thief.Errorf("asking for the victim's pillar gave %q", pillar.Body)
	}
	if r := thief.request("victim", message.KindSalt, pillarOf("victim").Pack()); r.Status != "" {
		thief.Errorf("a request in the victim's name got %+v", r)
	}
	const jid = "20260101000000000001"
	future := record.Epoch{Fleet: thief.manifest.Epoch.Fleet, Job: thief.manifest.Epoch.Job + 1}
	for what, r := range map[string]message.Reply{
		"a second id":      thief.salt(append(pillarOf("thief"), fields("id", "victim")...)),
		"a jid with a tag": thief.salt(fields("cmd", "_return", "jid", jid+"/ret/victim", "fun", "test.ping", "return", "x")),
		"a return's event": thief.salt(fields("cmd", "_minion_event", "tag", "salt/job/"+jid+"/ret/victim", "data", "x", "return", "x")),
		"a key event":      thief.salt(fields("cmd", "_minion_event", "tag", "salt/key", "data", "x", "act", "delete")),
		"a future job key": thief.request("thief", message.KindJobKey, pack.Encode(future)),
	} {
		if r.Status == message.OK || len(r.Body) > 0 {
			thief.Errorf("%s got %+v", what, r)
		}
	}
	victims := fields("victim", "x").Pack()
	thief.salt(fields("cmd", "_syndic_return", "jid", jid).With("return", victims))
	deletion := fields("tag", "key").With("data", fields("act", "delete", "id", "victim").Pack())
	thief.salt(fields("cmd", "_minion_event", "pretag", "salt").With("events", salt.List(deletion.Pack())))
	thief.salt(fields("cmd", "_return", "id", "victim", "jid", jid, "fun", "test.ping", "return", "x"))
	events.Await("salt/job/" + jid + "/ret/thief")
	if forged := append(events.Tagged("salt/job/"+jid+"/ret/victim"), events.Tagged("salt/key")...); len(forged) > 0 {
		thief.Errorf("the master fired %q", forged)
	}
}

func checkOtherRoles(ctx context.Context, l *lab.Lab, cred *identity.Credential) {
	ca := caapi.As(testca.Source(cred), caapi.Direct([]string{l.CAAddr}))
	_, asAdmin := caapi.NewToken.Call(ctx, ca, caapi.TokenRequest{Name: cred.Name, Uses: 1, TTL: caapi.Seconds(time.Hour)})
	_, asBridge := caapi.Suspend.Call(ctx, ca, caapi.SuspendRequest{IDs: []string{"victim"}})
	if !errors.Is(asAdmin, caapi.ErrRefused) || !errors.Is(asBridge, caapi.ErrRefused) {
		l.Errorf("the CA answered a minion with %v and %v", asAdmin, asBridge)
	}

	login, stop := context.WithCancel(ctx)
	loggedIn := make(chan error, 1)
	go func() {
		_, err := bus.Connect(login, []string{"tls://" + l.NATSAddr}, testca.Source(cred), slog.New(slog.DiscardHandler))
		loggedIn <- err
	}()
	l.Centre.Says("has no business on NATS")
	stop()
	if <-loggedIn == nil {
		l.Errorf("a minion logged in to NATS")
	}

	posing := newRogue(ctx, l)
	posing.locked(func() { posing.cred = cred })
	if _, err := connect(ctx, l, posing.url, load(l, l.Minions[0].ShimDir)); err == nil || !strings.Contains(err.Error(), "not of a gateway") {
		l.Errorf("a minion that poses as a gateway got %v", err)
	}
}

// checkLocalUser knows all that any user of the minion's host can read.
func checkLocalUser(ctx context.Context, l *lab.Lab, m *lab.Minion) {
	call := func(frame []byte) []byte {
		conn, err := zmtp.Dial(ctx, fmt.Sprint("127.0.0.1:", m.Port), zmtp.Req, 1<<20)
		l.Check(err)
		defer conn.Close()
		reply, err := conn.Call(ctx, frame)
		l.Check(err)
		return reply
	}
	text, err := salt.NewRSAKey()
	l.Check(err)
	own, err := salt.ParsePrivateKey(text)
	l.Check(err)
	user := salt.NewMinion(own, salt.Algos{})
	signIn := user.SignIn(m.ID)
	if _, err := user.OpenSignIn(m.ID, signIn, call(signIn.Frame)); !errors.Is(err, salt.ErrRefused) {
		l.Errorf("a sign-in with another key got %v", err)
	}

	text, err = os.ReadFile(filepath.Join(m.Dir, "pki", "minion.pub"))
	l.Check(err)
	var public *rsa.PublicKey
	public, err = salt.ParsePublicKey(text)
	l.Check(err)
	signIn.Frame = bytes.Replace(signIn.Frame, salt.PublicPEM(&own.PublicKey), salt.PublicPEM(public), 1)
	if _, err := user.OpenSignIn(m.ID, signIn, call(signIn.Frame)); !errors.Is(err, rsa.ErrDecryption) {
		l.Errorf("a sign-in with the minion's public key got %v", err)
	}

	if got := salt.Value(call(user.Request(&salt.Session{ID: m.ID}, pillarOf(m.ID)).Frame)).Text(); got != salt.BadLoad {
		l.Errorf("a request with no sign-in got %q", got)
	}
	m.Await("counting the refusal", func(s minionshim.Status) bool { return s.Counters["sign-in refused"] == 1 })
}
