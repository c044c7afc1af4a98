package lifecycle

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/minionshim"
)

func TestRevokeEachRole(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.StartCA()
	l.Populate(2, "web1", "web2")
	gone, kept := l.Minions[0], l.Minions[1]
	awaitKey(l, gone.ID, true)
	before := fleet(l)

	started := time.Now()
	contains(t, l.Admin("ca", "revoke", gone.ID, "--reason", "stolen"), "is revoked")
	awaitCut(gone, "was revoked")
	t.Logf("from the start of `ca revoke` until the shim's status showed the cut: %s", time.Since(started).Round(time.Millisecond))
	awaitKey(l, gone.ID, false)
	labtest.Refused(t, l.Try(l.Shim, "rekey", "--dir", gone.ShimDir), "was revoked")
	labtest.Refused(t, l.TryAdmin("ca", "restore", gone.ID), "which is final")
	labtest.Refused(t, l.TryAdmin("ca", "revoke", "nobody"), "nobody on the roster")
	if m := presence(l, gone.ID); m.State != "revoked" || m.Why != "stolen" {
		t.Errorf("it is listed as %+v", m)
	}
	if now := fleet(l); now.JobEpoch <= before.JobEpoch || now.FleetEpoch != before.FleetEpoch {
		t.Errorf("a minion's revocation moved the keys from %+v to %+v", before, now)
	}
	gone.Shim.Kill()
	for _, m := range l.Masters {
		m.Ping(kept)
	}

	l.Admin("ca", "revoke", l.Masters[1].ID)
	if now := fleet(l); now.FleetEpoch <= before.FleetEpoch {
		t.Errorf("a bridge's revocation moved the keys from %+v to %+v", before, now)
	}
	kept.Await("rid of the bridge", func(s minionshim.Status) bool { return strings.Join(s.Bridges, " ") == l.Masters[0].ID })
	l.Masters[0].Ping(kept)

	shed := l.Gateways[0]
	if kept.Status().Gateway != shed.ID {
		shed = l.Gateways[1]
	}
	started = time.Now()
	l.Admin("ca", "revoke", shed.ID)
	l.AwaitStatus(shed.URL()+"/readyz", http.StatusServiceUnavailable)
	kept.Await("on the other gateway", func(s minionshim.Status) bool { return s.Connected && s.Gateway != shed.ID })
	t.Logf("a revoked gateway's minion was on another after %s", time.Since(started).Round(time.Millisecond))
	l.Masters[0].Ping(kept)

	ann := l.Path("ann")
	contains(t, l.Run(l.Saltgate, "login", "--dir", ann, "--token", l.Token("--role", "admin", "--id", "ann")), `admin "ann"`)
	contains(t, l.Run(l.Saltgate, "minions", "--dir", ann), kept.ID)
	contains(t, l.Run(l.Saltgate, "ca", "list", "--dir", ann), kept.ID)
	finish := startTokenRequest(l, ann)
	l.Admin("ca", "revoke", "ann")
	contains(t, finish(), "403 Forbidden", "was revoked")
	labtest.Refused(t, l.Try(l.Saltgate, "ca", "token", "--dir", ann), "was revoked")
	labtest.Refused(t, l.Try(l.Saltgate, "minions", "--dir", ann), "was revoked")
}

// startTokenRequest stops where the CA has checked the caller and asks for the body.
func startTokenRequest(l *lab.Lab, dir string) (finish func() string) {
	cred := credential(l, dir)
	conn, err := tls.Dial("tcp", l.CAAddr, identity.Source(func() *identity.Credential { return cred }).ClientTLS(identity.CA))
	l.Check(err)
	l.Cleanup(func() { conn.Close() })
	body, err := json.Marshal(caapi.TokenRequest{Name: identity.NewName(identity.Admin, "", ""), Uses: 1, TTL: caapi.Seconds(time.Hour)})
	l.Check(err)
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: ca\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", caapi.NewToken, len(body))
	reader := bufio.NewReader(conn)
	if line, err := reader.ReadString('\n'); !strings.Contains(line, "100 Continue") {
		l.Fatalf("the CA said %q, %v", line, err)
	}
	return func() string {
		fmt.Fprint(conn, string(body))
		answer, err := io.ReadAll(reader)
		l.Check(err)
		return string(answer)
	}
}

func TestRevocationSurvivesTheLossOfNATS(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	small(l, 1)
	token := l.Token()
	gone, kept := newMinion(l, "gone"), newMinion(l, "kept").Join().Start()
	succeeded(t, gone.TryJoin("--token", token, "--id", gone.ID))
	l.Settle()

	l.Admin("ca", "revoke", gone.ID)
	l.Centre.Kill()
	l.Check(os.Rename(l.Path("centre", "nats"), l.Path("lost")))
	l.Gateways[0].Kill() // so that it remembers nothing either
	restart(l, l.Centre, caSays)
	l.Gateways[0].Start()

	awaitStates(l, "gone=revoked kept=active")
	l.Gateways[0].AwaitReady()
	gone.Shim.Start()
	awaitCut(gone, "was revoked")
	labtest.Refused(t, newMinion(l, "new").TryJoin("--token", token, "--id", "new"), "spent")
	awaitKey(l, gone.ID, false)
	l.Settle()
	awaitPing(l, l.Masters[0], kept)
}
