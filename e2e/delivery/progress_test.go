package delivery

import (
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// Only one of the masters takes the minion's requests.
func TestProgressGoesToTheMasterOfItsJob(t *testing.T) {
	l := labtest.Site(t, 2, "web1")
	for _, m := range l.Masters {
		events := m.Listen()
		jid := m.Async("web1", "test.ping")
		events.Await("salt/job/" + jid + "/ret/web1")
		tag := "salt/job/" + jid + "/prog/web1/0"
		l.Minions[0].Call("event.send", tag)
		events.Await(tag)
	}
}
