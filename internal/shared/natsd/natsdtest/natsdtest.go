// Package natsdtest gives a test a real NATS server with the CA's streams.
package natsdtest

import (
	"log/slog"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

// Server ends with its test.
type Server struct {
	CA *testca.CA
	// AsCA may write the roster.
	AsCA *bus.Conn

	t   *testing.T
	url string
}

var quiet = slog.New(slog.DiscardHandler)

// Start runs one that admits every certificate of a new CA.
func Start(t *testing.T) *Server {
	s := &Server{t: t, CA: testca.New(t)}
	server, err := natsd.Start(natsd.Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Log: quiet,
		Self:  testca.Source(s.CA.Issue(t, identity.NewName(identity.NATS, "", "nats"))),
		Admit: func(identity.Name, seal.PublicKey) error { return nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	s.url = "tls://" + server.Addr().String()
	s.AsCA = s.Connect(identity.CA)
	if err := s.AsCA.CreateStreams(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	return s
}

// Connect logs in with the rights of a role.
func (s *Server) Connect(role identity.Role) *bus.Conn {
	self := testca.Source(s.CA.Issue(s.t, identity.NewName(role, "", "one")))
	conn, err := bus.Connect(s.t.Context(), []string{s.url}, self, quiet)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(conn.Close)
	return conn
}
