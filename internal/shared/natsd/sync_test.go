package natsd

import (
	"log/slog"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func TestTheEmbeddedServerFlushesBeforeItAcknowledges(t *testing.T) {
	self := testca.Source(testca.New(t).Issue(t, identity.NewName(identity.NATS, "", "nats")))
	s, err := Start(Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Self: self, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Stop()
	if !s.current.Load().JetStreamConfig().SyncAlways {
		t.Error("it does not")
	}
}
