package delivery

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

func TestOutboxOutlastsAnOutageAndACrash(t *testing.T) {
	l := labtest.New(t)
	line := startEdge(l)
	master, peer := l.AddMaster(), l.AddMaster()
	m := addMinion(l, "m", "return_retry_tries: 60\n", "--outbox-mib", "1")
	settle(l)
	bus, peerBus := master.Listen(), peer.Listen()

	// The shim gets the jobs before the outage, and the minion runs them during it.
	m.Daemon.Signal(syscall.SIGSTOP)
	m.Await("aware of that", func(s minionshim.Status) bool { return !s.MinionConnected })
	sender := master.Async("m", "event.send", "myco/outage", "colour=green")
	contents := map[string]string{}
	for i := range 3 { // two fit
		path, content := l.Path(fmt.Sprint("part", i)), noise(300_000)
		l.Write(path, content)
		contents[master.Async("m", "file.read", path)] = content
	}
	m.Await("holding the jobs", func(s minionshim.Status) bool { return s.WaitingJobs == 1+len(contents) })
	line.set(silent)
	m.Daemon.Signal(syscall.SIGCONT)
	m.Shim.Says("the outbox is full")
	line.set(cut)
	m.Await("offline", offline)
	holding := func(s minionshim.Status) bool { return s.OutboxMessages == 4 && s.OutboxBytes <= 1<<20 }
	m.Await("holding the event and three returns", holding)

	m.Shim.Kill()
	m.Shim.Start()
	m.Await("holding them still", holding)
	line.set(sound)

	// The last arrives only if the minion was not answered, and so tried again.
	for jid := range contents {
		awaitVerdicts(l, jid, "m returned 0")
	}
	awaitVerdicts(l, sender, "m returned 0")
	m.Await("rid of them", outboxEmpty)
	for jid, content := range contents {
		tag := "salt/job/" + jid + "/ret/m"
		if whole := bus.Await(tag).Get("return").Text() == content; !whole || len(bus.Tagged(tag)) != 1 || len(peerBus.Tagged(tag)) > 0 {
			t.Errorf(
				"%s: whole is %t; it came %d times to its master and %d to the other",
				jid, whole, len(bus.Tagged(tag)), len(peerBus.Tagged(tag)),
			)
		}
	}
	master.Ping(m) // each bus has then carried all that came before
	peer.Ping(m)
	if fired := append(bus.Tagged("myco/outage"), peerBus.Tagged("myco/outage")...); len(fired) != 1 {
		t.Errorf("the event fired %d times", len(fired))
	}
}
