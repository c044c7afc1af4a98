// Package transport is a master's end of Salt's three transports. The first byte
// of a connection tells them apart, so one port serves all.
package transport

import (
	"bufio"
	"context"
	"net"
	"time"
)

const (
	greetTimeout = 10 * time.Second
	writeTimeout = 30 * time.Second
	// maxFromSubscriber holds a topic, or an id and a token.
	maxFromSubscriber = 8 << 10
)

// Request is one message on the request port.
type Request struct {
	Body []byte
	// Reply may be called from any goroutine. With nil, the minion finds that
	// there is no answer.
	Reply func([]byte)
}

// Requester is one connection to the request port.
type Requester interface {
	Next() (Request, error)
	// Concurrency is how many requests may be served at once.
	Concurrency() int
}

// Subscriber is one connection to the job port.
type Subscriber interface {
	// Listen reads until the connection ends, and calls subscribed once it wants jobs.
	Listen(subscribed func()) error
	// Send may be called while Listen runs. It closes a connection that fails.
	Send(job []byte) error
}

// Redials reports whether a subscriber surely comes back by itself when its connection is closed.
func Redials(s Subscriber) bool {
	_, isZeroMQ := s.(*pub)
	return isZeroMQ
}

// peeked is a connection whose first byte has been looked at.
type peeked struct {
	net.Conn
	r *bufio.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.r.Read(b) }

// peek waits without a limit, as on tcp a minion connects long before it asks.
func peek(conn net.Conn) (peeked, byte, error) {
	p := peeked{conn, bufio.NewReader(conn)}
	first, err := p.r.Peek(1)
	if err != nil {
		return p, 0, err
	}
	return p, first[0], nil
}

const (
	zmtpStart = 0xff
	httpStart = 'G'
)

// AcceptRequests greets a minion whose requests are at most limit bytes long. The
// caller closes conn, and then ends ctx.
func AcceptRequests(ctx context.Context, conn net.Conn, limit int) (Requester, error) {
	switch p, first, err := peek(conn); {
	case err != nil:
		return nil, err
	case first == zmtpStart:
		return acceptRouter(p, limit)
	case first == httpStart:
		return acceptWS(ctx, p, limit)
	default:
		return &tcpConn{peeked: p, limit: limit}, nil
	}
}

// AcceptSubscriber is AcceptRequests for the job port, where all speak at once.
func AcceptSubscriber(ctx context.Context, conn net.Conn) (Subscriber, error) {
	defer time.AfterFunc(greetTimeout, func() { conn.Close() }).Stop()
	switch p, first, err := peek(conn); {
	case err != nil:
		return nil, err
	case first == zmtpStart:
		return acceptPub(p)
	case first == httpStart:
		return acceptWS(ctx, p, maxFromSubscriber)
	default:
		c := &tcpConn{peeked: p, limit: maxFromSubscriber}
		_, err := c.Next() // its id and token, which prove no more than answering a job does
		return c, err
	}
}
