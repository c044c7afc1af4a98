package lifecycle

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
)

// pinAnotherMaster makes m look like a minion that has had a master before.
func pinAnotherMaster(l *lab.Lab, m *lab.Minion) string {
	text, err := salt.NewRSAKey()
	l.Check(err)
	key, err := salt.ParsePrivateKey(text)
	l.Check(err)
	pinned := string(salt.PublicPEM(&key.PublicKey))
	l.Write(filepath.Join(m.Dir, "pki", "minion_master.pub"), pinned)
	return pinned
}

func TestJoinInAnyOrder(t *testing.T) {
	l := labtest.NewReal(t)
	small(l, 1)

	early := newMinion(l, "early").Join()
	early.Daemon.Start()

	moved := l.NewMinion(
		labtest.Fleet,
		"moved.example.com",
		"id: moved\nappend_domain: example.com\nmaster: [old1.invalid, old2.invalid]\nmaster_type: failover\nmaster_finger: 'aa:bb'\n",
	)
	pinned := pinAnotherMaster(l, moved)
	l.Write(l.Path("token"), "\ufeff"+l.Token()+"\r\n")
	joined := moved.TryJoin("--token-file", l.Path("token"))
	succeeded(t, joined)
	contains(t, joined.Out, `Joined as "moved.example.com"`)
	if read(l, moved.ShimDir, "previous-master.pub") != pinned {
		t.Error("the old master's key was not kept")
	}

	// Configuration management runs join again and again, long after the token has gone.
	before := tree(l, moved.Dir)
	l.Check(os.Remove(l.Path("token")))
	succeeded(t, moved.TryJoin("--token-file", l.Path("token")))
	succeeded(t, moved.TryJoin())
	if !maps.Equal(before, tree(l, moved.Dir)) || actions(l, moved.ID) != "issue" {
		t.Errorf("joining again changed something; the audit says %q", actions(l, moved.ID))
	}
	moved.Start()
	l.Settle()

	l.Until("the early minion has started", func() error {
		_, err := os.Stat(filepath.Join(early.Dir, "pki", "minion.pub"))
		return err
	})
	contains(t, early.Status().Problem, "not running")
	early.Shim.Start()
	l.Settle()
	l.Masters[0].Ping(early, moved)
}

func TestFailedJoinChangesNothing(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	small(l, 0)
	spent, expired := l.Token(), l.Token("--ttl", "1ms")
	succeeded(t, newMinion(l, "taken").TryJoin("--token", spent, "--id", "taken"))
	good := l.Token()
	flipped := map[bool]string{true: "B", false: "A"}[good[20] == 'A']

	m := l.NewMinion(labtest.Fleet, "web1", "master: old.invalid\n")
	pinAnotherMaster(l, m)
	refused := func(cause string, flags ...string) {
		t.Helper()
		before := tree(l, m.Dir)
		r := m.TryJoin(append([]string{"--id", "web1", "--wait", "0s"}, flags...)...)
		labtest.Refused(t, r, cause)
		if strings.Contains(r.Err, good[4:30]) {
			t.Errorf("%s: the token is in %q", cause, r.Err)
		}
		if !maps.Equal(before, tree(l, m.Dir)) {
			t.Errorf("%s: the minion's files have changed", cause)
		}
	}
	refused("holds no identity")
	refused("the token is spent", "--token", spent)
	refused("the token expired", "--token", expired)
	refused("mistyped", "--token", good[:20]+flipped+good[21:])
	refused("cut short", "--token", good[:len(good)-9])
	refused("the token is for a gateway", "--token", l.Token("--role", "gateway"))
	refused("is enrolled already", "--token", good, "--id", "taken")
	refused("loopback", "--token", good, "--listen", "0.0.0.0:4606")
	refused("no such file", "--token-file", l.Path("absent"))

	website := httptest.NewServer(http.NotFoundHandler())
	defer website.Close()
	for cause, url := range map[string]string{"404": website.URL, "refuses a connection": "https://" + l.Addr()} {
		l.Admin("ca", "fleet", "astray", "--url", url)
		refused(cause, "--token", l.Token("--fleet", "astray"))
	}

	l.Write(filepath.Join(m.Dir, "minion.d", "zzz.conf"), "master: later.invalid\n")
	refused("would override its `master`", "--token", good)
	l.Write(filepath.Join(m.Dir, "minion.d", "zzz.conf"), "id: other\n")
	refused(`sets the id "other"`, "--token", good)
	l.Check(os.RemoveAll(filepath.Join(m.Dir, "minion.d")))
	if got := states(l); got != "taken=active" {
		t.Errorf("failed joins left the roster at %s", got)
	}

	// Not even root can write into a file.
	l.Write(filepath.Join(m.Dir, "minion.d"), "")
	refused("not a directory", "--token", good)
	l.Check(os.Remove(filepath.Join(m.Dir, "minion.d")))
	succeeded(t, m.TryJoin())
	if e := inspect(l, "web1"); time.Until(e.Expires) < 6*24*time.Hour {
		t.Errorf("web1 is %+v", e)
	}
}
