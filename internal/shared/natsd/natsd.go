// Package natsd runs the CA's embedded NATS server or a node of a cluster, and writes the configuration that gives
// such a node the same rules. The embedded server knows a client by its certificate, and a node by a login that Accounts signs.
//
// The CA calls Start, and then the Server's Run in a goroutine. NATS's own goroutines call Check.
package natsd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Config says how to run the server.
type Config struct {
	Dir    string
	Listen string
	Self   identity.Source
	// Admit checks a login against the roster.
	Admit func(identity.Name, seal.PublicKey) error
	Log   *slog.Logger
}

// Server is a running NATS server.
type Server struct {
	keeper
	config Config

	mu     sync.Mutex
	logins map[identity.Name][]uint64 // the latest client ids of each
	fleets map[uint64]string          // by client id, until Traffic has seen the last of that client
}

// Start returns once the server takes connections.
func Start(config Config) (*Server, error) {
	host, portText, err := net.SplitHostPort(config.Listen)
	port, badPort := strconv.ParseUint(portText, 10, 16)
	if err != nil || badPort != nil {
		return nil, fault.New("write --nats-listen like 127.0.0.1:4222", "%q is not an address", config.Listen)
	}
	s := &Server{config: config, logins: map[identity.Name][]uint64{}, fleets: map[uint64]string{}}
	listenPort := cmp.Or(int(port), server.RANDOM_PORT)
	s.log = config.Log
	s.options = func() (*server.Options, error) {
		secure := config.Self.ServerTLS()
		secure.ClientAuth = tls.RequireAnyClientCert
		return &server.Options{
			ServerName: "saltgate", Host: host, Port: listenPort, NoSigs: true,
			JetStream: true, JetStreamMaxStore: maxStore, SyncAlways: true, StoreDir: config.Dir, DisableJetStreamBanner: true,
			TLSConfig: secure, TLSTimeout: 10, AuthTimeout: 10, MaxConn: 4096, MaxControlLine: maxLoginLine,
			MaxClosedClients: closedClients, MaxSubs: maxSubscriptions, CustomClientAuthentication: s,
			StreamMaxBufferedMsgs: maxBufferedMessages, StreamMaxBufferedSize: maxBufferedBytes,
		}, nil
	}
	if err := s.start(); err != nil {
		return nil, fault.New("check that --nats-listen is free and the disk has room", "start NATS: %w", err)
	}
	listenPort = int(netip.MustParseAddrPort(s.Addr().String()).Port()) // a restart keeps it
	return s, nil
}

// Addr is where the server listens.
func (s *Server) Addr() net.Addr { return s.current.Load().Addr() }

// Check logs a client in by its certificate. The server calls it.
func (s *Server) Check(c server.ClientAuthentication) bool {
	s.mu.Lock() // so that no login slips between a revocation and its Kick
	defer s.mu.Unlock()
	name, permissions, err := s.login(c.GetTLSConnectionState())
	if err != nil {
		s.config.Log.Warn("NATS login refused", "from", c.RemoteAddress(), fault.Attr(err))
		return false
	}
	c.RegisterUser(&server.User{Username: name.String(), Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: permissions.Publish},
		Subscribe: &server.SubjectPermission{Allow: permissions.Subscribe},
	}})
	live := []uint64{c.GetID()}
	for _, id := range s.logins[name] {
		if s.current.Load().GetClient(id) != nil {
			live = append(live, id)
		}
	}
	s.logins[name], s.fleets[c.GetID()] = live, name.Fleet
	return true
}

func (s *Server) login(state *tls.ConnectionState) (identity.Name, bus.Permissions, error) {
	if state == nil {
		return identity.Name{}, bus.Permissions{}, errors.New("no TLS")
	}
	trust := s.config.Self().Trust
	name, err := trust.Issued(state.PeerCertificates)
	if err != nil {
		return name, bus.Permissions{}, err
	}
	permissions, ok := bus.PermissionsOf(name)
	if !ok {
		return name, permissions, fmt.Errorf("%s has no business on NATS", name)
	}
	_, err = trust.Verify(state.PeerCertificates, name.Role, time.Now())
	if err == nil && name.Role != identity.CA {
		err = s.config.Admit(name, seal.PublicKeyOf(state.PeerCertificates[0].PublicKey))
	}
	return name, permissions, err
}

// Kick closes the connections of name.
func (s *Server) Kick(name identity.Name) {
	s.mu.Lock()
	ids := s.logins[name]
	delete(s.logins, name)
	s.mu.Unlock()
	for _, id := range ids {
		_ = s.current.Load().DisconnectClientByID(id) // it may have left
	}
}
