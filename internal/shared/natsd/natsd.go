// Package natsd runs the embedded NATS server, and writes the configuration
// that gives a stock one the same rules.
package natsd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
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
	// Admit checks a login against the roster, which a stock server cannot.
	Admit func(identity.Name, seal.PublicKey) error
	Log   *slog.Logger
}

// Server is a running NATS server.
type Server struct {
	config Config
	server *server.Server
	fatal  chan error

	mu     sync.Mutex
	logins map[identity.Name][]uint64 // the latest client ids of each
}

// Start returns once the server takes connections.
func Start(config Config) (*Server, error) {
	host, portText, err := net.SplitHostPort(config.Listen)
	port, badPort := strconv.ParseUint(portText, 10, 16)
	if err != nil || badPort != nil {
		return nil, fault.New("write --nats-listen like 127.0.0.1:4222", "%q is not an address", config.Listen)
	}
	s := &Server{config: config, fatal: make(chan error, 1), logins: map[identity.Name][]uint64{}}
	options := &server.Options{
		ServerName: "saltgate", Host: host, Port: int(port), NoSigs: true,
		JetStream: true, SyncAlways: true, StoreDir: config.Dir, DisableJetStreamBanner: true,
		TLSConfig: config.Self.ServerTLS(), TLSTimeout: 10, AuthTimeout: 10, MaxConn: 4096,
		CustomClientAuthentication: s,
	}
	options.TLSConfig.ClientAuth = tls.RequireAnyClientCert
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s.server, err = server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	s.server.SetLogger(logger{config.Log, s.fatal}, false, false)
	s.server.Start()
	select {
	case err = <-s.fatal:
	default:
		if !s.server.ReadyForConnections(time.Minute) {
			err = errors.New("it did not become ready")
		}
	}
	if err != nil {
		s.Stop()
		return nil, fault.New("check that --nats-listen is free and the disk has room", "start NATS: %w", err)
	}
	return s, nil
}

// Addr is where the server listens.
func (s *Server) Addr() net.Addr { return s.server.Addr() }

// Stop returns once the server has ended.
func (s *Server) Stop() {
	s.server.Shutdown()
	s.server.WaitForShutdown()
}

// Check logs a client in by its certificate. The server calls it.
func (s *Server) Check(c server.ClientAuthentication) bool {
	s.mu.Lock() // so that no login slips between a revocation and its Kick
	defer s.mu.Unlock()
	name, permissions, err := s.login(c.GetTLSConnectionState())
	if err != nil {
		s.config.Log.Warn("NATS login refused", "from", c.RemoteAddress(), fault.Attr(err))
		return false
	}
	c.RegisterUser(&server.User{Username: name.Login().String(), Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: permissions.Publish},
		Subscribe: &server.SubjectPermission{Allow: permissions.Subscribe},
	}})
	live := []uint64{c.GetID()}
	for _, id := range s.logins[name] {
		if s.server.GetClient(id) != nil {
			live = append(live, id)
		}
	}
	s.logins[name] = live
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
	if err == nil && name.Role.OnRoster() {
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
		_ = s.server.DisconnectClientByID(id) // it may have left
	}
}

type logger struct {
	log   *slog.Logger
	fatal chan<- error
}

func (l logger) Noticef(format string, v ...any) {
	l.log.Debug("NATS", "says", fmt.Sprintf(format, v...))
}
func (l logger) Warnf(format string, v ...any)  { l.log.Warn("NATS", "says", fmt.Sprintf(format, v...)) }
func (l logger) Errorf(format string, v ...any) { l.Warnf(format, v...) }
func (logger) Debugf(string, ...any)            {}
func (logger) Tracef(string, ...any)            {}

func (l logger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Errorf(format, v...)
	}
}
