package lifecycle

import (
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestTokensKeepTheirRules(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	small(l, 0)
	labtest.Refused(t, l.TryAdmin("ca", "token", "--uses", "0"), "admits nobody")
	labtest.Refused(t, l.TryAdmin("ca", "token", "--role", "gateway", "--fleet", "blue"), "belongs to no one fleet")

	token := l.Token("--uses", "2", "--id-pattern", "web-*", "--fleet", "blue")
	first, second, third := newMinion(l, "web-1"), newMinion(l, "web-2"), newMinion(l, "web-3")
	labtest.Refused(t, first.TryJoin("--token", token, "--id", "db-1"), `for ids like "web-*"`)
	succeeded(t, first.TryJoin("--token", token, "--id", "web-1"))
	loseReply := func(m *lab.Minion) {
		t.Helper()
		forget(l, m.ShimDir)
		succeeded(t, m.TryJoin("--token", token, "--id", m.ID))
	}
	loseReply(first)
	labtest.Refused(t, second.TryJoin("--token", token, "--id", "web-1"), "enrolled already")
	succeeded(t, second.TryJoin("--token", token, "--id", "web-2"))
	labtest.Refused(t, third.TryJoin("--token", token, "--id", "web-3"), "spent")
	loseReply(second)
	if got := roster(l, "--fleet", "blue"); len(got) != 2 || first.Status().Fleet != "blue" {
		t.Errorf("fleet blue is %+v", got)
	}

	// The CA holds a token to its id and role, whatever the holder asks for.
	labtest.Refused(t, third.TryJoin("--token", l.Token("--id", "db"), "--id", "web-3"), `is for "db"`)
	labtest.Refused(
		t,
		l.Try(l.Saltgate, "login", "--dir", l.Path("x"), "--token", l.Token("--role", "admin", "--id", "ann"), "--id", "bob"),
		`for the id "ann"`,
	)
	labtest.Refused(t, l.Try(l.Saltgate, "login", "--dir", l.Path("x"), "--token", token), "the token is for a minion")

	// One id in two fleets is two members.
	succeeded(t, third.TryJoin("--token", l.Token("--id", "web-1")))
	labtest.Refused(t, l.TryAdmin("ca", "revoke", "web-1"), "that could be")
	contains(t, l.Admin("ca", "revoke", "web-1", "--fleet", "blue"), "of fleet blue is revoked")
	if e := inspect(l, "web-1", "--fleet", labtest.Fleet); e.State != "active" {
		t.Errorf("its namesake is %+v", e)
	}

	// A token ends when it is revoked, whole or by its id, or when its maker is.
	late, ann := newMinion(l, "late"), l.Path("ann")
	leaked, logged := l.Token(), l.Token()
	records := audit(l)
	l.Admin("ca", "revoke-token", records[len(records)-1].Detail[len("token "):][:12])
	l.Admin("ca", "revoke-token", leaked)
	labtest.Refused(t, l.TryAdmin("ca", "revoke-token", "0"), "unknown")
	l.Run(l.Saltgate, "login", "--dir", ann, "--token", l.Token("--role", "admin", "--id", "ann"))
	orphan := l.Run(l.Saltgate, "ca", "token", "--dir", ann)
	l.Admin("ca", "revoke", "ann")
	for _, token := range []string{leaked, logged, orphan} {
		labtest.Refused(t, late.TryJoin("--token", token, "--id", "late"), "was revoked")
	}
}

func TestOnlyReplaceTakesAnIDOver(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	small(l, 1)
	old := l.AddMinions("web1")[0]
	l.Settle()
	heir := l.NewMinion(labtest.Fleet, "web1", "grains: {host: heir}\n")
	labtest.Refused(t, heir.TryJoin("--token", l.Token("--id", "web1")), "enrolled already")
	l.Masters[0].Ping(old)

	token := l.Token("--id", "web1", "--replace", "--uses", "5")
	succeeded(t, heir.TryJoin("--token", token))
	awaitCut(old, "with another key")
	labtest.Refused(t, l.Try(l.Shim, "rekey", "--dir", old.ShimDir), "with another key")
	old.Daemon.Kill()
	heir.Start()
	l.Settle()
	if got := l.Masters[0].Command("web1", "grains.get", "host"); got["web1"] != `"heir"` {
		t.Errorf("web1 answers %v", got)
	}
}
