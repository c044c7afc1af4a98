package transport

import (
	"net"

	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

type router struct{ *zmtp.Conn }

func acceptRouter(conn net.Conn, limit int) (Requester, error) {
	c, err := zmtp.Handshake(conn, zmtp.Router, limit)
	return router{c}, err
}

func (router) Concurrency() int { return 1 }

func (r router) Next() (Request, error) {
	frames, err := r.Recv()
	if err != nil {
		return Request{}, err
	}
	last := len(frames) - 1
	return Request{frames[last], func(reply []byte) {
		frames[last] = reply
		if reply == nil {
			r.Close()
		} else if err := r.Send(frames...); err != nil {
			r.Close()
		}
	}}, nil
}

type pub struct {
	conn  *zmtp.Conn
	topic []byte // set before subscribed is called
}

func acceptPub(conn net.Conn) (Subscriber, error) {
	c, err := zmtp.Handshake(conn, zmtp.Pub, maxFromSubscriber)
	return &pub{conn: c}, err
}

func (p *pub) Listen(subscribed func()) error {
	for waiting := true; ; {
		frames, err := p.conn.Recv()
		if err != nil {
			return err
		}
		// Under zmq_filtering a minion asks for "broadcast", and else for everything.
		if message := string(frames[0]); waiting && (message == "\x01" || message == "\x01broadcast") {
			waiting, p.topic = false, frames[0][1:]
			subscribed()
		}
	}
}

func (p *pub) Send(job []byte) (err error) {
	frames := [][]byte{job}
	if len(p.topic) > 0 {
		frames = [][]byte{p.topic, job}
	}
	err = p.conn.Send(frames...)
	if err != nil {
		p.conn.Close()
	}
	return err
}
