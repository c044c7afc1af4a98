package zmtp

import (
	"context"
	"sync"
)

const maxIdle = 16

// Pool keeps Req connections between calls. Its zero value is ready.
type Pool struct {
	mu   sync.Mutex
	addr string
	idle []*Conn
}

// Get returns a connection that was open a moment ago, as a new one is.
func (p *Pool) Get(ctx context.Context, addr string, limit int) (*Conn, error) {
	for c := p.take(addr); c != nil; c = p.take(addr) {
		if c.r.Buffered() == 0 && quiet(c.conn) {
			return c, nil
		}
		c.Close()
	}
	return Dial(ctx, addr, Req, limit)
}

func (p *Pool) take(addr string) (c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if addr != p.addr {
		for _, old := range p.idle {
			old.Close()
		}
		p.addr, p.idle = addr, nil
	}
	if n := len(p.idle) - 1; n >= 0 {
		c, p.idle = p.idle[n], p.idle[:n]
	}
	return c
}

// Put takes back a connection to addr whose call was answered.
func (p *Pool) Put(addr string, c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if addr != p.addr || len(p.idle) >= maxIdle {
		c.Close()
		return
	}
	p.idle = append(p.idle, c)
}

// Close ends the idle connections, and those that are put back before the next Get.
func (p *Pool) Close() { p.take("") }
