package standin

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// Files in cachedir, by Salt's names.
const (
	rootKeyFile = ".root_key" // lets `salt` publish
	dropFile    = ".dfn"      // asks for a new job key
)

type master struct {
	saltconf.Master
	log          *log.Logger
	key          *rsa.PrivateKey
	rootKey      string
	jobs, events hub

	mu      sync.Mutex // one request at a time
	wire    *salt.Master
	serial  int64
	lastJob time.Time
}

func runMaster(ctx context.Context, in invocation) error {
	conf, err := saltconf.LoadMaster(in.dir)
	if err != nil {
		return err
	}
	m := &master{Master: conf, log: in.log, rootKey: rand.Text()}
	m.jobs.queues, m.events.queues = map[chan []byte]bool{}, map[chan []byte]bool{}
	for _, dir := range keyDirs() {
		err = errors.Join(err, os.MkdirAll(filepath.Join(m.PKIDir, dir), 0o700))
	}
	if err != nil {
		return err
	}
	m.key, err = ownKey(m.PKIDir, "master")
	if err != nil {
		return err
	}
	m.wire = salt.NewMaster(m.key)

	var servers sync.WaitGroup
	defer servers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := writeFile(filepath.Join(m.CacheDir, rootKeyFile), []byte(m.rootKey)); err != nil {
		return err
	}
	// The request port is last, so that an answer there means all is ready.
	for _, port := range []struct {
		network, addr string
		handle        func(net.Conn)
	}{
		{"tcp", m.PublishAddr, m.serveJobs},
		{m.EventNetwork, m.EventAddr, m.serveEvents},
		{m.EventNetwork, fireAddr(conf), m.takeEvents},
		{"tcp", m.RequestAddr, m.serveRequests},
	} {
		if port.network == "unix" {
			_ = os.Remove(port.addr) // left by a master that was killed
			if err := os.MkdirAll(filepath.Dir(port.addr), 0o700); err != nil {
				return err
			}
		}
		l, err := new(net.ListenConfig).Listen(ctx, port.network, port.addr)
		if err != nil {
			return err
		}
		servers.Go(func() { serve(ctx, l, port.handle) })
	}
	<-ctx.Done()
	return nil
}

func (m *master) serveJobs(conn net.Conn) {
	c, err := zmtp.Handshake(conn, zmtp.Pub, 1024)
	if err == nil {
		_, err = c.Recv() // the subscription
	}
	if err != nil {
		return
	}
	m.jobs.feed(conn, func(job []byte) error { return c.Send(job) }, func() {
		for err == nil {
			_, err = c.Recv()
		}
	})
}

func (m *master) serveEvents(conn net.Conn) {
	write := func(frame []byte) error {
		_, err := conn.Write(frame)
		return err
	}
	m.events.feed(conn, write, func() {
		// An empty frame tells `salt` that it will miss no return from now on.
		if write(dict()) == nil {
			_, _ = io.Copy(io.Discard, conn)
		}
	})
}

func (m *master) serveRequests(conn net.Conn) {
	c, err := zmtp.Handshake(conn, zmtp.Router, maxMessage)
	for err == nil {
		var frames [][]byte
		frames, err = c.Recv()
		if err == nil {
			last := len(frames) - 1
			frames[last] = m.answer(frames[last])
			err = c.Send(frames...)
		}
	}
}

func (m *master) answer(frame []byte) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := os.Remove(filepath.Join(m.CacheDir, dropFile)); err == nil {
		m.wire, m.serial = salt.NewMaster(m.key), 0
	}
	e, err := salt.ParseEnvelope(frame)
	var reply []byte
	switch load := mapOf(e.Load); {
	case err != nil:
	case !e.Clear:
		reply, err = m.request(e)
	case load.Get("cmd").Text() == "_auth":
		reply, err = m.signIn(e)
	case load.Get("cmd").Text() == "ping":
		reply = e.Load
	case load.Get("cmd").Text() == "wheel" && load.Get("key").Text() == m.rootKey:
		reply = dict(field("data", dict(field("success", salt.Bool(true)), field("return", m.wheel(load)))))
	case load.Get("cmd").Text() == "publish":
		reply, err = m.publish(load)
	default:
		reply = dict()
	}
	if err != nil {
		m.log.Printf("bad load from %q: %v", e.ID, err)
		return salt.Str(salt.BadLoad)
	}
	return reply
}
