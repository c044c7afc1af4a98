package lifecycle

import (
	"strings"
	"testing"
	"unicode"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestOddIDsStayData(t *testing.T) {
	l := labtest.New(t)
	small(l, 1)
	ids := []string{
		` web 1.*.> "it's" #x: {{y}} $(z) %2F é漢🙂 `,
		"a\x1b[31m\tb\u009b\u202e\nc",
		strings.Repeat("x", 255),
		"007",
	}
	var minions []*lab.Minion
	for _, id := range ids { // a token that names one would be refused as a slip
		m := l.NewMinion(labtest.Fleet, id, "")
		l.Run(m.JoinCommand("--token", l.Token(), "--id", id)...)
		minions = append(minions, m.Start())
	}
	l.Settle()
	l.Masters[0].Ping(minions...)

	printed := map[string]string{
		"the CA's log":      l.Centre.Log(),
		"the gateway's log": l.Gateways[0].Log(),
		"the bridge's log":  l.Masters[0].Bridge.Log(),
	}
	for _, m := range minions {
		if e := inspect(l, m.ID); e.ID != m.ID || presence(l, m.ID).State != "connected" {
			t.Errorf("%q is listed as %+v", m.ID, e)
		}
		awaitKey(l, m.ID, true)
		printed["one of each"] += m.Shim.Log() + m.TryJoin().Out + l.Run(l.Shim, "status", "--dir", m.ShimDir) +
			l.Admin("ca", "inspect", m.ID) + l.Admin("ca", "revoke", m.ID)
		awaitKey(l, m.ID, false)
	}
	for _, command := range []string{"ca list", "ca list --json", "ca audit", "minions", "minions --json", "jobs"} {
		printed[command] = l.Admin(strings.Fields(command)...)
	}
	for where, text := range printed {
		at := strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
		if at >= 0 || strings.Contains(text, "\u202e\nc") {
			t.Errorf("%s is not safe to print: %.60q", where, text[max(at, 0):])
		}
	}
	contains(t, printed["ca list"], `a\x1b[31m\tb\u009b\u202e\nc`, "é漢🙂")

	m, token := newMinion(l, "refused"), l.Token()
	for id, why := range map[string]string{
		"a/b": "slash", `a\b`: "backslash", "..": "names a directory", "a\xff": "not UTF-8",
		strings.Repeat("é", 128): "256 bytes", "a\n": "line break",
	} {
		labtest.Refused(t, m.TryJoin("--token", token, "--id", id), why)
		labtest.Refused(t, l.TryAdmin("ca", "token", "--id", id), why)
	}
	labtest.Refused(t, l.TryAdmin("ca", "token", "--id", ""), "is empty")
}
