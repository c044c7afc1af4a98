package lifecycle

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

func TestSaltKey(t *testing.T) {
	l := labtest.New(t)
	small(l, 2)
	signIns := watchedMinions(l, "web1", "web2")
	web := l.Minions
	l.Settle()
	first, second := l.Masters[0], l.Masters[1]
	const allActive = "web1=active web2=active"

	direct := l.NewMinion(
		labtest.Fleet, "direct", fmt.Sprintf("id: direct\nmaster: 127.0.0.1\nmaster_port: %d\nacceptance_wait_time: 1\n", first.Port),
	)
	direct.Daemon.Start()
	l.Until("the direct minion is accepted", func() error {
		first.Try("salt-key", "-y", "-a", direct.ID)
		_, err := os.Stat(first.KeyFile(direct.ID))
		return err
	})
	directKey := read(l, first.KeyFile(direct.ID))
	awaitPing(l, first, web[0], web[1], direct)
	before := signIns.count()

	succeeded(t, second.Try("salt-key", "-y", "-d", "web1"))
	awaitStates(l, "web1=suspended web2=active")
	awaitCut(web[0], "is suspended")
	awaitKey(l, "web1", false)
	second.Ping(web[1])
	contains(t, l.Admin("ca", "restore", "web1"), "is active")
	awaitKey(l, "web1", true)
	l.Settle()
	second.Ping(web...)

	decide := func(verdict string) {
		t.Helper()
		succeeded(t, second.Try("salt-key", "-y", "-D"))
		var held []caapi.Deletion
		l.Until("the deletion is held", func() error {
			held = lab.Decode[[]caapi.Deletion](l, l.Admin("ca", "deletions", "--json"))
			return lab.Unless(len(held) == 1 && len(held[0].Minions) == 2, "%+v", held)
		})
		awaitStates(l, "web1=suspended web2=suspended")
		awaitCut(web[1], "is suspended")
		if left := l.Admin("ca", "deletions", verdict, held[0].ID, "--json"); left != "[]" {
			t.Errorf("still waiting: %s", left)
		}
		labtest.Refused(t, l.TryAdmin("ca", "deletions", "--confirm", held[0].ID), "is waiting")
	}
	decide("--dismiss")
	awaitStates(l, allActive)
	awaitKey(l, "web1", true)
	awaitKey(l, "web2", true)
	l.Settle()
	second.Ping(web...)

	second.Daemon.Kill()
	l.Check(os.RemoveAll(filepath.Join(second.Dir, "pki")))
	second.Daemon.Start()
	awaitKey(l, "web1", true)
	awaitKey(l, "web2", true)
	l.Settle()
	awaitPing(l, second, web...)
	if got, after := states(l), signIns.count(); got != allActive || after != before {
		t.Errorf("the roster says %s, and sign-ins went from %v to %v", got, before, after)
	}

	decide("--confirm")
	awaitStates(l, "web1=suspended web2=suspended")
	awaitKey(l, "web1", false)
	awaitKey(l, "web2", false)
	if read(l, first.KeyFile(direct.ID)) != directKey {
		t.Error("the direct minion's key has changed")
	}
	first.Ping(direct)
}
