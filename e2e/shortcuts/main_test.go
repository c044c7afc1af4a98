// Package shortcuts shows that what spares a master's CPU changes no result.
package shortcuts

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

type site struct {
	*lab.Lab
	master    *lab.Master
	simulated *loadgen.Generator
}

// newSite has one master with these settings, and simulated minions that are ready.
func newSite(t *testing.T, l *lab.Lab, minions int, config string, bridgeFlags ...string) site {
	l.StartCA()
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	s := site{l, l.NewMaster(labtest.Fleet), loadgen.New(nil, tunnel.Dialer{}, loadgen.Ping, slog.New(slog.DiscardHandler))}
	t.Cleanup(s.simulated.Close)
	l.Write(filepath.Join(s.master.Dir, "master.d", "test.conf"), config)
	s.master.Start(bridgeFlags...)
	l.Settle()
	keeper, err := enrol.Service{Dir: ca.Dir{Path: l.CADir}.AdminDir(), Role: identity.Admin, Log: slog.Default()}.Open(t.Context())
	l.Check(err)
	creds, err := loadgen.Enrol(t.Context(), loadgen.IssuerAt(keeper.Client()), keeper.Current().Trust, labtest.Fleet, 0, minions, func() {})
	l.Check(err)
	for _, cred := range creds {
		s.simulated.Add(cred)
	}
	l.Until("all are connected, and have a key on the master", func() error {
		keys, _ := os.ReadDir(filepath.Dir(s.master.KeyFile("any")))
		n := s.simulated.Connected(time.Time{})
		return lab.Unless(n == minions && len(keys) == minions, "%d and %d", n, len(keys))
	})
	return s
}
