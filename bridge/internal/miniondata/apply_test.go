package miniondata

import (
	"io"
	"testing"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/protocol/message"
)

func TestAMasterIsNotWholeWithoutAMineThatItWasTooSlowFor(t *testing.T) {
	for _, c := range []struct {
		topic message.Topic
		err   error
		want  bool
	}{
		{message.Mine, masterError{master.ErrNoAnswer}, true},
		{message.Grains, masterError{master.ErrNoAnswer}, false}, // that minion's pillar may hang
		{message.Mine, masterError{master.Untaken(io.EOF)}, false},
		{message.Mine, master.Untaken(io.EOF), true},
		{message.Mine, nil, false},
	} {
		if got := mustPrecedeReadiness(task{id: "web1", topic: c.topic}, 1, c.err); got != c.want {
			t.Errorf("%s after %#v: %t, want %t", c.topic, c.err, got, c.want)
		}
	}
	if mustPrecedeReadiness(task{id: "web1", topic: message.Mine}, maxMineTries, masterError{master.ErrNoAnswer}) {
		t.Error("one mine keeps the master from being ready for ever")
	}
}
