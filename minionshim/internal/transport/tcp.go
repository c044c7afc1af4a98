package transport

import (
	"errors"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/salt"
)

// tcpConn is a stream of {head, body}. A reply repeats its request's head, so
// many requests can be under way.
type tcpConn struct {
	peeked
	limit   int
	writing sync.Mutex
}

func (*tcpConn) Concurrency() int { return 256 }

func (c *tcpConn) Next() (Request, error) {
	value, err := pack.Read(c.r, c.limit)
	if err != nil {
		return Request{}, err
	}
	frame, _ := salt.ParseMap(value)
	head, body := frame.Get("head"), frame.Get("body")
	if !head.IsMap() || body == nil {
		return Request{}, errors.New("the peer speaks none of Salt's transports, or has `ssl` set")
	}
	return Request{body, func(reply []byte) {
		if reply != nil { // closing would fail its other requests too
			_ = c.write(head, reply) // the reader sees a failure
		}
	}}, nil
}

func (c *tcpConn) write(head, body salt.Value) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	err := c.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err == nil {
		_, err = c.Write(salt.Map{{Key: "head", Value: head}, {Key: "body", Value: body}}.Pack())
	}
	if err != nil {
		c.Close()
	}
	return err
}

func (c *tcpConn) Listen(subscribed func()) error {
	subscribed()
	for {
		if _, err := c.Next(); err != nil {
			return err
		}
	}
}

func (c *tcpConn) Send(job []byte) error { return c.write(salt.Map{}.Pack(), salt.Str(job)) }
