//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// direct is a simulated minion's request channel to a master, or to a shim.
type direct struct {
	ctx         context.Context
	id, address string
	as          *salt.Minion
	conn        *zmtp.Conn
	session     *salt.Session
}

// dial makes a new connection. An idle one answers no heartbeat, and so a master of 3008 drops it.
func (d *direct) dial() (err error) {
	if d.conn != nil {
		d.conn.Close()
	}
	d.conn, err = zmtp.Dial(d.ctx, d.address, zmtp.Req, 64<<20)
	return err
}

func (d *direct) signIn() error {
	if err := d.dial(); err != nil {
		return err
	}
	call := d.as.SignIn(d.id)
	reply, err := d.conn.Call(d.ctx, call.Frame)
	if err == nil {
		d.session, err = d.as.OpenSignIn(d.id, call, reply)
	}
	return err
}

func (d *direct) ask(load salt.Map) (salt.Value, error) {
	call := d.as.Request(d.session, load)
	reply, err := d.conn.Call(d.ctx, call.Frame)
	if err != nil {
		return nil, err
	}
	return d.as.OpenReply(d.session, call, reply)
}

// accept files one key on m for each id, as salt-key would.
func (r *run) accept(l *lab.Lab, m *lab.Master, ids ...string) (all []*direct) {
	text, err := salt.NewRSAKey()
	r.check(err)
	key, err := salt.ParsePrivateKey(text)
	r.check(err)
	as := salt.NewMinion(key, salt.Algos{})
	for _, id := range ids {
		l.Write(m.KeyFile(id), string(salt.PublicPEM(&key.PublicKey)))
		all = append(all, &direct{ctx: r.ctx, id: id, address: fmt.Sprint("127.0.0.1:", m.Port), as: as})
	}
	return all
}

// File is one of a master's, and what a minion must get for it.
type File struct {
	Path string
	Sum  [sha256.Size]byte
}

// fetch makes the requests of Salt's file client.
func (f File) fetch(ask func(salt.Map) (salt.Value, error)) error {
	load := salt.Map{{Key: "path", Value: salt.Str(f.Path)}, {Key: "saltenv", Value: salt.Str("base")}}
	_, err1 := ask(load.With("cmd", salt.Str("_file_hash")))
	_, err2 := ask(load.With("cmd", salt.Str("_file_find")))
	digest := sha256.New()
	for offset, n := 0, 1; n > 0; offset += n {
		v, err := ask(load.With("cmd", salt.Str("_serve_file")).With("loc", salt.Int(int64(offset))))
		err = cmp.Or(err1, err2, err)
		if err != nil {
			return err
		}
		reply, _ := salt.ParseMap(v)
		data, _ := reply.Get("data").Bytes()
		n, _ = digest.Write(data)
	}
	if [sha256.Size]byte(digest.Sum(nil)) != f.Sum {
		return errors.New("a minion got other bytes than the master has")
	}
	return nil
}

// returnCounter counts the minions whose return a master has put on its event bus.
type returnCounter struct {
	mu   sync.Mutex
	tags map[string]bool
	jobs map[string]int
}

// countReturns listens until the master ends.
func (r *run) countReturns(l *lab.Lab, m *lab.Master) *returnCounter {
	var conn net.Conn
	l.Until("the master has an event bus", func() (err error) {
		conn, err = new(net.Dialer).DialContext(r.ctx, "unix", filepath.Join(m.Dir, "sock", "master_event_pub.ipc"))
		return err
	})
	c := &returnCounter{tags: map[string]bool{}, jobs: map[string]int{}}
	go func() {
		defer conn.Close()
		events := bufio.NewReader(conn)
		for e, err := salt.ReadEvent(events); err == nil; e, err = salt.ReadEvent(events) {
			c.mu.Lock()
			if jid, _, ok := strings.Cut(strings.TrimPrefix(e.Tag, "salt/job/"), "/ret/"); ok && !c.tags[e.Tag] {
				c.tags[e.Tag] = true
				c.jobs[jid]++
			}
			c.mu.Unlock()
		}
	}()
	return c
}

func (c *returnCounter) of(jid string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.jobs[jid]
}
