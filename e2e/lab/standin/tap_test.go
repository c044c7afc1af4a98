//go:build unix

package standin

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rsa"
	"crypto/sha1" //nolint:gosec // Salt's default
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// sighting is one message: as it was sent, and with its ciphertext opened.
type sighting struct {
	wire  []byte
	plain salt.Value
	nonce string // of the request, if this is a reply
}

// tap keeps the first message of each name that a master gets or sends.
type tap struct {
	addr string // stands for the master's request port
	key  *rsa.PrivateKey

	mu           sync.Mutex
	jobs, secret salt.Key
	seen         map[string]sighting
}

func newTap(t *testing.T, s *site) *tap {
	t.Helper()
	l := listen(t)
	p := &tap{addr: l.Addr().String(), key: minionKey(t), seen: map[string]sighting{}}
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	readers.Go(func() { serve(t.Context(), l, func(conn net.Conn) { p.relay(t.Context(), conn, s.conf.RequestAddr) }) })

	var jobs *zmtp.Conn
	eventually(t, "the publish port", func() bool {
		jobs, _ = zmtp.Dial(t.Context(), s.conf.PublishAddr, zmtp.Sub, maxMessage)
		return jobs != nil
	})
	t.Cleanup(func() { jobs.Close() })
	readers.Go(func() { p.readJobs(jobs) })

	bus, err := new(net.Dialer).DialContext(t.Context(), s.conf.EventNetwork, s.conf.EventAddr)
	check(t, err)
	t.Cleanup(func() { bus.Close() })
	readers.Go(func() { p.readEvents(bus) })
	return p
}

func (p *tap) relay(ctx context.Context, conn net.Conn, master string) {
	c, err := zmtp.Handshake(conn, zmtp.Router, maxMessage)
	for err == nil {
		var frames [][]byte
		frames, err = c.Recv()
		if err != nil {
			return
		}
		last := len(frames) - 1
		request := frames[last]
		frames[last], err = exchange(ctx, master, request, patience)
		if err == nil {
			p.noteCall(request, frames[last])
			err = c.Send(frames...)
		}
	}
}

func (p *tap) noteCall(request, reply salt.Value) {
	p.mu.Lock()
	defer p.mu.Unlock()
	load := opened(p.secret, lookup(request, "load"), "")
	name, nonce := lookup(load, "cmd").Text(), lookup(load, "nonce").Text()
	answer := opened(p.secret, reply, nonce)
	switch name {
	case "":
		name = "unreadable"
	case "_auth":
		signed := salt.Value(lookup(reply, "load").Text())
		answer = mapOf(reply).With("load", signed).Pack()
		if lookup(signed, "aes") == nil {
			name += " pending"
		} else {
			p.jobs, p.secret = p.unwrap(lookup(signed, "aes")), p.unwrap(lookup(signed, "session"))
		}
	case "_pillar":
		signed := mapOf(opened(p.unwrap(lookup(reply, "key")), lookup(reply, "pillar"), ""))
		answer = mapOf(reply).With("pillar", signed.With("data", salt.Value(signed.Get("data").Text())).Pack()).Pack()
	case "_return":
		name += " " + lookup(load, "fun").Text()
	case "_minion_event":
		name = strings.TrimSpace(name + " " + lookup(load, "tag").Text())
	}
	p.note(name, sighting{wire: request, plain: mapOf(request).With("load", load).Pack()})
	p.note(name+" reply", sighting{reply, answer, nonce})
}

func (p *tap) readJobs(c *zmtp.Conn) {
	for {
		frames, err := c.Recv()
		if err != nil {
			return
		}
		frame := frames[len(frames)-1]
		p.mu.Lock()
		load := opened(p.jobs, lookup(frame, "load"), "")
		p.note("job "+lookup(load, "fun").Text(), sighting{wire: frame, plain: mapOf(frame).With("load", load).Pack()})
		p.mu.Unlock()
	}
}

func (p *tap) readEvents(bus net.Conn) {
	var raw bytes.Buffer
	for r := bufio.NewReader(io.TeeReader(bus, &raw)); ; {
		event, err := salt.ReadEvent(r)
		if err != nil {
			return
		}
		// 3008 says "accepted" where earlier releases say "accept".
		detail := lookup(event.Data, "fun").Text() + strings.TrimSuffix(lookup(event.Data, "act").Text(), "ed")
		name := strings.TrimSpace("event " + jidPattern.ReplaceAllString(event.Tag, "JID") + " " + detail)
		p.mu.Lock()
		p.note(name, sighting{wire: bytes.Clone(raw.Next(raw.Len() - r.Buffered())), plain: event.Data})
		p.mu.Unlock()
	}
}

func (p *tap) note(name string, s sighting) {
	if _, ok := p.seen[name]; !ok {
		p.seen[name] = s
	}
}

func (p *tap) await(t *testing.T, name string) (s sighting) {
	t.Helper()
	eventually(t, "the message "+name, func() (ok bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		s, ok = p.seen[name]
		return ok
	})
	return s
}

// unwrap yields the zero key on an error, which then opens nothing.
func (p *tap) unwrap(v salt.Value) salt.Key {
	text, _ := rsa.DecryptOAEP(sha1.New(), nil, p.key, []byte(v.Text()), nil) //nolint:gosec // Salt's default
	key, _ := salt.ParseKey(text)
	return key
}

// opened returns v itself if it is not under key.
func opened(key salt.Key, v salt.Value, nonce string) salt.Value {
	if plain, err := key.Open([]byte(v.Text()), nonce); err == nil {
		return plain
	}
	return v
}
