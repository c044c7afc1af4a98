//go:build linux

package main

import (
	"fmt"
	"maps"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"sync"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// rollCall is the event that a bridge fires each minute, whatever happens.
const rollCall = "salt/presence/present"

// sink stands in for a master where only the other parts are measured. It takes
// whatever comes, counts it, and can publish faster than a real one.
type sink struct {
	wire    *salt.Master
	session salt.Key

	mu       sync.Mutex
	jobs     *zmtp.Conn
	events   net.Conn
	serial   int64
	calls    map[string]int            // by command, or an event's tag
	returned map[string]map[string]int // by jid and id
}

// startSink serves at m's addresses until the lab ends.
func (r *run) startSink(l *lab.Lab, m *lab.Master) *sink {
	text, err := salt.NewRSAKey()
	r.check(err)
	key, err := salt.ParsePrivateKey(text)
	r.check(err)
	s := &sink{wire: salt.NewMaster(key), session: salt.NewKey(), calls: map[string]int{}, returned: map[string]map[string]int{}}
	l.Write(filepath.Join(m.Dir, "pki", "master.pub"), string(salt.PublicPEM(&key.PublicKey)))
	// Signing would slow the sink down, and spread the jobs of a burst out.
	l.Write(filepath.Join(m.Dir, "master.d", "sink.conf"), "sign_pub_messages: False\n")
	me, err := user.Current()
	r.check(err)
	l.Write(filepath.Join(m.Dir, "cache", "."+me.Username+"_key"), "for wheel calls")
	for _, dir := range []string{"pki/minions", "cache", "sock"} {
		r.check(os.MkdirAll(filepath.Join(m.Dir, dir), 0o700))
	}
	r.serve(l, "tcp", fmt.Sprint("127.0.0.1:", m.Port), s.serveRequests)
	r.serve(l, "tcp", fmt.Sprint("127.0.0.1:", m.Port-1), s.serveJobs)
	r.serve(l, "unix", filepath.Join(m.Dir, "sock", "master_event_pub.ipc"), func(conn net.Conn) {
		s.mu.Lock()
		s.events = conn
		s.mu.Unlock()
		_, _ = conn.Read(make([]byte, 1)) // until it closes
	})
	return s
}

// serve handles each connection until its peer, a process of the lab, has ended.
func (r *run) serve(l *lab.Lab, network, address string, handle func(net.Conn)) {
	listener, err := new(net.ListenConfig).Listen(r.ctx, network, address)
	r.check(err)
	serveOn(l, listener, handle)
}

func serveOn(l *lab.Lab, listener net.Listener, handle func(net.Conn)) {
	l.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

func (s *sink) serveJobs(conn net.Conn) {
	c, err := zmtp.Handshake(conn, zmtp.Pub, 1024)
	for err == nil {
		_, err = c.Recv()
		if err == nil {
			s.mu.Lock()
			s.jobs = c
			s.mu.Unlock()
		}
	}
}

func (s *sink) serveRequests(conn net.Conn) {
	c, err := zmtp.Handshake(conn, zmtp.Router, 64<<20)
	for err == nil {
		var frames [][]byte
		frames, err = c.Recv()
		if err == nil {
			frames[len(frames)-1], err = s.answer(frames[len(frames)-1])
		}
		if err == nil {
			err = c.Send(frames...)
		}
	}
}

func (s *sink) answer(frame []byte) ([]byte, error) {
	e, err := salt.ParseEnvelope(frame)
	if err != nil {
		return nil, err
	}
	if in, err := e.SignIn(); err == nil {
		s.count("_auth")
		return s.wire.Accept(in, s.session, 0)
	}
	if e.Clear && e.Load.Get("cmd").Text() == "wheel" { // by which the bridge removes the data of a host that has gone
		return salt.Map{{Key: "data", Value: salt.Map{{Key: "success", Value: salt.Bool(true)}}.Pack()}}.Pack(), nil
	}
	if e.Clear {
		return e.Load, nil // the bridge's ping
	}
	req, err := s.wire.Open(e, s.session)
	if err != nil {
		return nil, err
	}
	kind := req.Cmd()
	for e := range req.Load.Get("events").Items() {
		if fields, _ := salt.ParseMap(e); kind == req.Cmd() || kind == rollCall {
			kind = fields.Get("tag").Text()
		}
	}
	s.count(kind)
	if req.Cmd() == "_return" {
		s.take(req.Load.Get("jid").Text(), e.ID)
	}
	for item := range req.Load.Get("load").Items() { // of a _syndic_return
		job, _ := salt.ParseMap(item)
		for id := range job.Get("return").Pairs() {
			s.take(job.Get("jid").Text(), id.Text())
		}
	}
	return req.Reply(salt.Nil()), nil
}

func (s *sink) count(cmd string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[cmd]++
}

func (s *sink) take(jid, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.returned[jid] == nil {
		s.returned[jid] = map[string]int{}
	}
	s.returned[jid][id]++
	_, _ = s.events.Write(salt.Event{Tag: "salt/job/" + jid + "/ret/" + id, Data: salt.Map{}.Pack()}.Frame()) // the bridge says if it is gone
}

// returns counts the minions that have returned the job, and those that did so twice.
func (s *sink) returns(jid string, repeats *int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if repeats != nil {
		for _, n := range s.returned[jid] {
			*repeats += n - 1
		}
	}
	return len(s.returned[jid])
}

func (s *sink) callCounts() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// job is what `salt TARGET FUN` publishes.
func job(jid, target, fun string) salt.Map {
	return salt.Map{
		{Key: "fun", Value: salt.Str(fun)},
		{Key: "arg", Value: salt.List()},
		{Key: "tgt", Value: salt.Str(target)},
		{Key: "jid", Value: salt.Str(jid)},
		{Key: "ret", Value: salt.Str("")},
		{Key: "tgt_type", Value: salt.Str("glob")},
		{Key: "user", Value: salt.Str("root")},
	}
}

// publish returns the jid.
func (s *sink) publish(target, fun string) (string, error) {
	s.mu.Lock()
	s.serial++
	jid, jobs := fmt.Sprintf("%s%06d", time.Now().Format("20060102150405"), s.serial%1e6), s.jobs
	sealed := s.wire.JobKey().Seal(job(jid, target, fun).With("serial", salt.Int(s.serial)).Pack(), "")
	s.mu.Unlock()
	return jid, jobs.Send(salt.Map{{Key: "enc", Value: salt.Str("aes")}, {Key: "load", Value: salt.Str(sealed)}}.Pack())
}
