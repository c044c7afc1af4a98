package events

import (
	"testing"

	"github.com/saltgate/saltgate/internal/salt"
)

func TestWhichEventsAreCopied(t *testing.T) {
	key := []byte("the bridge's key\n")
	with := func(name, value string) salt.Value { return salt.Map{{Key: name, Value: salt.Str(value)}}.Pack() }
	all := Filter{BridgeKey: func() []byte { return key }, SpeaksForFleet: func() bool { return true }}
	narrow := all
	narrow.Tags = []string{"salt/minion/*", "deploy/*"}
	for _, c := range []struct {
		event           salt.Event
		byAll, byNarrow bool
	}{
		{salt.Event{Tag: "salt/job/1/ret/web1", Data: with("id", "web1")}, true, false},
		{salt.Event{Tag: "salt/minion/web1/start", Data: with("id", "web1")}, true, true},
		{salt.Event{Tag: "salt/presence/change", Data: with("lost", "")}, true, true},
		{salt.Event{Tag: "salt/auth", Data: with("pub", "a direct minion's key")}, true, false},
		{salt.Event{Tag: "salt/auth", Data: with("pub", "the bridge's key")}, false, false},
		{SignIn("web1", key, salt.Field{Key: "_stamp", Value: salt.Nil()}), true, false},
		{salt.Event{Tag: "salt/job/1/publish", Data: with("fun", "cmd.run")}, false, false},
		{salt.Event{Tag: "cluster/node/joined", Data: with("", "")}, true, false},
		{salt.Event{Tag: "salt/event/exit", Data: with("", "")}, false, false},
		{salt.Event{Tag: "deploy/salt/reactors/manage/add", Data: with("", "")}, false, false},
		{salt.Event{Tag: "salt/wheel/1/new", Data: with("fun", "wheel.saltgate.flush")}, false, false},
		{salt.Event{Tag: "salt/wheel/1/new", Data: with("fun", "wheel.key.accept")}, true, false},
		{salt.Event{Tag: "deploy/unmarkable", Data: salt.Str("no map")}, false, false},
	} {
		if all.passes(c.event) != c.byAll || narrow.passes(c.event) != c.byNarrow {
			t.Errorf("%s %s passes: %v, and narrowed: %v", c.event.Tag, c.event.Data.JSON(), all.passes(c.event), narrow.passes(c.event))
		}
	}
}
