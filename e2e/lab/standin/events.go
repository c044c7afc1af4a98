package standin

import (
	"bufio"
	"net"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// stamp is what an event bus adds. A minion's returns and changes to the mine
// have it too, as they cross the minion's own bus.
func stamp() salt.Field { return text("_stamp", time.Now().UTC().Format("2006-01-02T15:04:05.000000")) }

func stamped(tag string, data salt.Value) salt.Event {
	return salt.Event{Tag: tag, Data: merge(mapOf(data), salt.Map{stamp()}).Pack()}
}

func (m *master) fire(tag string, data salt.Value) { m.events.send(stamped(tag, data).Frame()) }

func (m *master) takeEvents(conn net.Conn) {
	for r := bufio.NewReader(conn); ; {
		event, err := salt.ReadEvent(r)
		if err != nil {
			return
		}
		m.events.send(event.Frame())
	}
}

// minionEvent keeps the gaps of Salt's filter, which sees neither a single tag
// nor a pretag, so that tests can show that the bridge closes them.
func (m *master) minionEvent(load salt.Map) {
	if load.Get("events") == nil {
		if load.Get("tag") != nil && load.Get("data") != nil {
			m.fire(load.Get("tag").Text(), load.Pack())
		}
		return
	}
	reserved := []string{
		"salt/job/*/publish", "salt/job/*/new", "salt/job/*/return", "salt/key", "salt/cloud/*",
		"salt/run/*", "salt/cluster/*", "salt/wheel/*/new", "salt/wheel/*/return",
	}
	for event := range load.Get("events").Items() {
		tag, data := lookup(event, "tag").Text(), lookup(event, "data")
		if slices.ContainsFunc(reserved, func(glob string) bool { return target.Glob(glob, tag) }) {
			continue
		}
		if data == nil {
			data = event
		}
		m.fire(tag, data)
		if pretag := load.Get("pretag"); !pretag.IsNil() {
			m.fire(pretag.Text()+"/"+tag, data)
		}
	}
}
