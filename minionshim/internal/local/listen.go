package local

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
	"github.com/saltgate/saltgate/minionshim/internal/transport"
)

const (
	maxLocalRequests = 512 // connections: each of the minion's processes has a few
	maxSubscribers   = 32
	maxLocalMessage  = message.MaxSize + 64<<10
	maxLocalBytes    = 2 * maxLocalMessage // of all requests being read or served
	requestTimeout   = 15 * time.Minute    // for a minion that never gives up
)

// port is one of the two.
type port struct {
	net.Listener
	limit int
	serve func(context.Context, net.Conn) error
}

// Listen opens the minion's two ports. Run must follow.
func Listen(ctx context.Context, config Config) (*Server, error) {
	jobsAt := netip.AddrPortFrom(config.Listen.Addr(), config.Listen.Port()-1)
	s := &Server{
		config:      config,
		keys:        &keys{id: config.ID, anyID: config.Mandate == identity.Proxies, private: config.Key, publishPort: int(jobsAt.Port())},
		subscribers: &subscribers{settled: map[*subscriber]bool{}},
	}
	s.keys.session = s.keys.newSession()
	s.keys.signing = config.Minion(ctx).Settings["signing_algorithm"].Text
	const hint = "stop what holds that port, or join again with another --listen"
	requests, err := new(net.ListenConfig).Listen(ctx, "tcp", config.Listen.String())
	if err != nil {
		return nil, fault.WithHint(err, hint)
	}
	jobs, err := new(net.ListenConfig).Listen(ctx, "tcp", jobsAt.String())
	if err != nil {
		requests.Close()
		return nil, fault.WithHint(err, hint)
	}
	held := new(atomic.Int64)
	serveRequests := func(ctx context.Context, conn net.Conn) error {
		return s.serveRequests(ctx, &metered{Conn: conn, all: held})
	}
	s.ports = []port{{requests, maxLocalRequests, serveRequests}, {jobs, maxSubscribers, s.serveJobs}}
	return s, nil
}

// Run serves the minion until ctx ends.
func (s *Server) Run(ctx context.Context) {
	for _, p := range s.ports {
		s.serving.Go(func() { s.accept(ctx, p) })
	}
	<-ctx.Done()
	for _, p := range s.ports {
		p.Close()
	}
	s.serving.Wait()
}

func (s *Server) accept(ctx context.Context, p port) {
	places := make(chan struct{}, p.limit)
	for ctx.Err() == nil {
		conn, err := p.Accept()
		if err != nil {
			s.note(ctx, "cannot accept a local connection", err)
			retry.Sleep(ctx, time.Second)
			continue
		}
		if len(places) == p.limit {
			conn.Close()
			s.note(ctx, "local connection closed", fault.New("look for what connects to it", "%s has %d connections already", p.Addr(), p.limit))
			continue
		}
		places <- struct{}{}
		s.serving.Go(func() {
			defer func() { <-places }()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			if err := p.serve(ctx, conn); !isHangUp(err) {
				s.note(ctx, "local connection closed", fault.WithHint(err, "only this host's salt-minion should use "+p.Addr().String()))
			}
		})
	}
}

func isHangUp(err error) bool {
	_, broken := errors.AsType[*net.OpError](err)
	return err == nil || broken || errors.Is(err, net.ErrClosed) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// serveJobs keeps other users out. They could read no job, but would pass for a daemon that takes them.
func (s *Server) serveJobs(ctx context.Context, conn net.Conn) error {
	if procs.IsOtherUser(conn, filepath.Join(s.config.Minion(ctx).PKIDir(), "minion.pem")) {
		return errors.New("it is of a user who does not own the minion's key")
	}
	if !s.OutageSince().IsZero() {
		s.turnAway(conn)
		return nil
	}
	return s.subscribers.serve(ctx, conn)
}

// metered charges what is read to a budget that all local connections share.
type metered struct {
	net.Conn
	all *atomic.Int64
	own int64 // since the last message; only the reader touches it
}

func (m *metered) Read(b []byte) (int, error) {
	n, err := m.Conn.Read(b)
	m.own += int64(n)
	if m.all.Add(int64(n)) > maxLocalBytes && m.own > 1<<20 {
		return 0, errors.New("too many large requests at once")
	}
	return n, err
}

// serveRequests reads on while it serves, as a minion that gives up on a
// request closes the socket, and the work should end with it.
func (s *Server) serveRequests(ctx context.Context, conn *metered) error {
	defer func() { conn.all.Add(-conn.own) }()
	var serving errgroup.Group
	defer serving.Wait() //nolint:errcheck // none returns one
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	minion, err := transport.AcceptRequests(ctx, conn, maxLocalMessage)
	if err != nil {
		return err
	}
	handle := s.config.NewHandler(conn.Conn)
	serving.SetLimit(minion.Concurrency())
	for {
		req, err := minion.Next()
		if err != nil {
			return err
		}
		size := conn.own
		conn.own = 0
		serving.Go(func() error {
			defer conn.all.Add(-size)
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			req.Reply(s.answer(ctx, conn.Conn, handle, req.Body))
			return nil
		})
	}
}
