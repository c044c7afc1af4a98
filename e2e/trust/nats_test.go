package trust

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/minionshim"
)

// ownNATS runs a stock cluster, and returns a connection with no limits, as its owner could have.
func ownNATS(ctx context.Context, l *lab.Lab, flags ...string) ([]lab.Node, *bus.Conn) {
	l.Admin("ca", "init", "--url", l.URL)
	nodes := l.StartCluster()
	for _, node := range nodes {
		node.Kill()
		node.Args = append([]string{l.Path("nats-server"), "-c", node.File}, flags...)
		node.Start()
	}
	l.StartCA("--nats-url", lab.URLs(nodes, 0))
	accounts, err := ca.Dir{Path: l.CADir}.NATSAccounts()
	l.Check(err)
	self := load(l, nodes[0].Dir)
	login, err := accounts.LoginWith(self.Name, bus.Permissions{Publish: []string{">"}, Subscribe: []string{">"}}, self.Chain[0].NotAfter)
	l.Check(err)
	owner, err := bus.Connect(ctx, []string{nodes[0].URL}, testca.Source(self.WithLogin(login)), slog.Default())
	l.Check(err)
	l.Cleanup(owner.Close)
	return nodes, owner
}

func TestSecretsAppearNowhereInBetween(t *testing.T) {
	l := labtest.New(t)
	nodes, _ := ownNATS(t.Context(), l, "-V") // each node logs every message
	secrets := map[string]string{}
	for _, kind := range []string{"pillar", "argument", "return", "grain", "mine", "event"} {
		secrets[kind] = "x" + rand.Text()
	}
	l.SetPillar(labtest.Fleet, "secret: "+secrets["pillar"]+"\n")
	l.Write(l.Path("secret"), secrets["return"])
	master, minion := l.AddMaster(), l.NewMinion(labtest.Fleet, "web1", "grains: {secret: "+secrets["grain"]+"}\n")
	r := newRogue(t.Context(), l)
	r.capture()

	events := master.Listen()
	r.send(minion, r.job(master, "web1", "test.echo", secrets["argument"]), r.job(master, "web1", "file.read", l.Path("secret")))
	minion.Call("mine.send", "kept", "mine_function=test.echo", secrets["mine"])
	minion.Call("event.send", "myco/secret", "is="+secrets["event"])
	events.Await("myco/secret")
	l.Until("every secret has made its way", func() error {
		arrived := minion.Call("pillar.items") + minion.Call("mine.get", "secret:"+secrets["grain"], "kept", "grain")
		for _, event := range events.Tagged("salt/job/") {
			arrived += event.Get("return").Text()
		}
		for _, kind := range []string{"pillar", "argument", "return", "mine"} {
			if !strings.Contains(arrived, secrets[kind]) {
				return lab.Unless(false, "the %s has not", kind)
			}
		}
		return nil
	})

	places := map[string][]byte{}
	var jid string
	r.locked(func() {
		places["the gateway's frames"] = bytes.Clone(r.seen.Bytes())
		for jid = range r.jobs {
			break
		}
	})
	for _, node := range nodes {
		node.Stop()
		places["NATS traffic"] = append(places["NATS traffic"], node.Log()...)
		l.Check(filepath.WalkDir(node.StoreDir, func(path string, _ fs.DirEntry, err error) error {
			data, _ := os.ReadFile(path) //nolint:gosec // the lab's own files; a directory gives nothing
			places["JetStream's files"] = append(places["JetStream's files"], data...)
			return err
		}))
	}
	for place, data := range places {
		if !bytes.Contains(data, []byte(jid)) {
			t.Errorf("the jid, which is not secret, is not in %s: the search sees nothing", place)
		}
		for kind, secret := range secrets {
			if bytes.Contains(data, []byte(secret)) {
				t.Errorf("the %s is in %s", kind, place)
			}
		}
		t.Logf("searched %d bytes of %s", len(data), place)
	}
}

func TestOwnerOfNATSAdmitsNobody(t *testing.T) {
	l, ctx := labtest.New(t), t.Context()
	_, owner := ownNATS(ctx, l)
	l.Populate(2, "web1", "web2")
	checkRevokedBridge(ctx, l, owner)

	web1, web2, master := l.Minions[0], l.Minions[1], l.Masters[0]
	subject := bus.Record(record.MemberKey(nameOf(web2)))
	active, err := owner.Last(ctx, bus.RosterStream, subject)
	l.Check(err)
	l.Admin("ca", "revoke", web2.ID)
	awaitAuditCounts(ctx, l, owner)
	l.Centre.Kill() // or it would write the true records again
	web2.Await("cut off", func(s minionshim.Status) bool { return strings.Contains(s.Problem, "revoked") })

	sameRealm := testca.Under(t, testca.New(t).Root, load(l, web2.ShimDir).Trust.Realm)
	intruder := sameRealm.Issue(t, identity.NewName(identity.Minion, labtest.Fleet, "intruder"))
	future := uint64(time.Now().Add(time.Hour).UnixMilli())
	l.Check(
		owner.Store(
			ctx,
			bus.Record(record.MemberKey(intruder.Name)),
			testca.Sign(t, sameRealm, record.MemberKey(intruder.Name), future, testca.Member(intruder)),
		),
	)
	parts := []*lab.Process{l.Gateways[0].Process, l.Gateways[1].Process, master.Bridge}
	for _, lie := range []struct {
		data []byte
		says string
	}{
		{
			testca.Sign(t, sameRealm, bus.KeyOf(subject), future, testca.Member(load(l, web2.ShimDir))),
			record.Token(web2.ID) + `\": not issued by this Saltgate CA`,
		},
		{active.Data, "was rolled back"},
	} {
		l.Check(owner.Store(ctx, subject, lie.data))
		for _, part := range parts {
			part.Says(lie.says)
		}
		for _, g := range l.Gateways {
			l.AwaitStatus(g.URL()+"/readyz", http.StatusOK)
			if _, err := connect(ctx, l, g.URL(), load(l, web2.ShimDir)); err == nil || !strings.Contains(err.Error(), "cannot read the roster") {
				t.Errorf("%s answers a revoked minion with %v", g.ID, err)
			}
		}
	}
	master.Ping(web1)
	for _, id := range []string{web2.ID, intruder.Name.ID} {
		if _, err := os.Stat(master.KeyFile(id)); err == nil {
			t.Errorf("the master has a key for %s", id)
		}
	}

	// A bridge that has never seen the revocation, as if it had been switched off, now reads the older record.
	master.Bridge.Stop()
	l.Check(os.Remove(filepath.Join(master.BridgeDir, "roster.log")))
	master.Bridge.Start()
	master.AwaitBridge("not taken in", func(b admin.Bridge) bool { return !b.Ready && strings.Contains(b.Why, "lacks a revocation") })

	l.Centre.Start()
	l.Until("the CA has written the revocation again", func() error {
		now, err := owner.Last(ctx, bus.RosterStream, subject)
		l.Check(err)
		return lab.Unless(record.Unverified[record.Member](now.Data).State == record.Revoked, "it has not")
	})
	master.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready })
	checkAuditTampering(ctx, l, owner)
}

// awaitAuditCounts waits until the CA has counted both revocations, which it does within a second.
func awaitAuditCounts(ctx context.Context, l *lab.Lab, owner *bus.Conn) {
	l.Until("the CA has counted its records", func() error {
		last, err := owner.Last(ctx, bus.PrivateStream, bus.Record("ca.audited.*"))
		l.Check(err)
		counted := record.Unverified[struct {
			Stored map[string]int `msgpack:"stored"`
		}](last.Data)
		return lab.Unless(counted.Stored["revoke"] == 2, "it has %v", counted.Stored)
	})
}

func checkAuditTampering(ctx context.Context, l *lab.Lab, owner *bus.Conn) {
	if whole := l.Admin("ca", "audit", "--export"); strings.Count(whole, `"action":"revoke"`) != 2 {
		l.Fatalf("the export lacks a revocation:\n%s", whole)
	}
	subject := bus.Record("audit.revoke")
	last, err := owner.Last(ctx, bus.AuditStream, subject)
	l.Check(err)
	_, err = owner.RequestWithContext(ctx, "$JS.API.STREAM.MSG.DELETE."+string(bus.AuditStream), fmt.Appendf(nil, `{"seq": %d}`, last.Seq))
	l.Check(err)
	if shown := l.Admin("ca", "audit"); !strings.Contains(shown, "1 of revoke") {
		l.Errorf("the newest revocation was erased, and the log is:\n%s", shown)
	}
	labtest.Refused(l, l.TryAdmin("ca", "audit", "--export"), "not whole")
	l.Admin("ca", "audit", "--write-off")
	l.Until("the loss is on record, and the log is whole", func() error {
		export := l.TryAdmin("ca", "audit", "--export")
		return lab.Unless(export.Status == 0 && strings.Contains(export.Out, "1 of revoke"), "%+v", export)
	})
	l.Check(owner.Store(ctx, subject, bytes.Replace(last.Data, []byte("web2"), []byte("web9"), 1)))
	export := l.TryAdmin("ca", "audit", "--export")
	labtest.Refused(l, export, "not whole")
	if !strings.Contains(export.Out, `"action":"forged"`) || strings.Contains(export.Out, "web9") {
		l.Errorf("it was changed, and the export is:\n%s", export.Out)
	}
}

// checkRevokedBridge publishes with a bridge's keys, before and after it is revoked.
func checkRevokedBridge(ctx context.Context, l *lab.Lab, owner *bus.Conn) {
	stolen, ran := load(l, l.Masters[1].BridgeDir), newTrail(l)
	manifest := func() record.Manifest {
		stored, err := owner.Last(ctx, bus.RosterStream, bus.Record(record.ManifestKey(labtest.Fleet)))
		l.Check(err)
		return record.Unverified[record.Manifest](stored.Data)
	}
	old, box := manifest(), seal.SecretOf(stolen.Key, "bridge box").Box()
	keys, err := old.OpenKeys(stolen.Name.ID, box)
	l.Check(err)
	jobKey, _ := keys.JobKey(old.Epoch)
	publish := func(jid, word string) {
		head := message.JobHead{
			JID:     jid,
			Fleet:   old.Fleet,
			Bridge:  stolen.Name.ID,
			Epoch:   old.Epoch,
			Issued:  time.Now(),
			Expires: time.Now().Add(time.Hour),
		}
		job, err := message.SealJob(&head, fields("fun", "file.append", "tgt", "web1", "tgt_type", "glob", "jid", jid, "ret", "").
			With("arg", salt.List(salt.Str(ran.path), salt.Str(word))).Pack(), jobKey, stolen.Key)
		l.Check(err)
		l.Check(owner.StoreUntil(ctx, bus.Jobs(old.Fleet), bus.Encode(bus.JobMessage{Job: &job}), head.Expires))
	}
	publish("20260101000000000001", "before")
	ran.await("before")

	l.Admin("ca", "revoke", stolen.Name.ID)
	l.Minions[0].Await("rid of the bridge", func(s minionshim.Status) bool { return len(s.Bridges) == 1 })
	l.Masters[0].Async("web1", "file.append", ran.path, "under-new-keys") // follows the new manifest
	ran.await("before", "under-new-keys")
	publish("20260101000000000002", "after")
	l.Masters[1].Async("web1", "file.append", ran.path, "its-master")
	l.Minions[0].Shim.Says("is not on the fleet's manifest")
	l.Masters[0].Async("web1", "file.append", ran.path, "last")
	ran.await("before", "under-new-keys", "last")
	if _, err := manifest().OpenKeys(stolen.Name.ID, box); err == nil || bytes.Equal(manifest().RequestKey, old.RequestKey) {
		l.Errorf("the revoked bridge can still read the fleet's requests")
	}
	l.Masters[1].Bridge.Kill()
}
