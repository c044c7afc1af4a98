package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

const maxMessage = 1 << 20

// minion is a simulated salt-minion. Unlike a real one it remembers no jid, so
// it shows every repeat, and it never gives up on a return.
type minion struct {
	*lab.Minion
	world *world
	as    *salt.Minion

	mu      sync.Mutex
	session *salt.Session
}

func (m *minion) call(ctx context.Context, frame []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := zmtp.Dial(ctx, fmt.Sprint("127.0.0.1:", m.Port), zmtp.Req, maxMessage)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Call(ctx, frame)
}

// signIn returns a session that is not stale, or nil once ctx has ended.
func (m *minion) signIn(ctx context.Context, stale *salt.Session) *salt.Session {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.session == stale {
		call := m.as.SignIn(m.ID)
		reply, err := m.call(ctx, call.Frame)
		var s *salt.Session
		if err == nil {
			s, err = m.as.OpenSignIn(m.ID, call, reply)
		}
		if err == nil {
			m.session = s
		} else if !retry.Sleep(ctx, 250*time.Millisecond) {
			return nil
		}
	}
	return m.session
}

func (m *minion) run(ctx context.Context) {
	for session := m.signIn(ctx, nil); session != nil && ctx.Err() == nil; retry.Sleep(ctx, 250*time.Millisecond) {
		conn, err := zmtp.Dial(ctx, fmt.Sprint("127.0.0.1:", m.Port-1), zmtp.Sub, maxMessage)
		if err != nil {
			continue
		}
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		for frames, err := conn.Recv(); err == nil && session != nil; frames, err = conn.Recv() {
			session = m.take(ctx, session, frames[0])
		}
		stop()
		conn.Close()
	}
}

func (m *minion) take(ctx context.Context, session *salt.Session, frame []byte) *salt.Session {
	at := time.Now()
	load, err := salt.OpenJob(session.JobKey, frame)
	if errors.Is(err, salt.ErrWrongKey) {
		session = m.signIn(ctx, session)
		if session != nil {
			load, err = salt.OpenJob(session.JobKey, frame)
		}
	}
	if err != nil {
		return session
	}
	p, w := pair{m.ID, load.Get("jid").Text()}, m.world
	if p.jid == "" { // the shim's probe
		return session
	}
	w.note(func(r *record) { r.handed[p] = append(r.handed[p], at) })
	var length int64
	for arg := range load.Get("arg").Items() {
		length, _ = arg.Int()
	}
	w.returning.Add(1)
	w.work.Go(func() {
		defer w.returning.Add(-1)
		if retry.Sleep(ctx, time.Duration(length)*time.Second) && m.sendReturn(ctx, load) {
			w.note(func(r *record) { r.acked[p] = true })
		}
	})
	return session
}

func (m *minion) sendReturn(ctx context.Context, job salt.Map) bool {
	load := salt.Map{
		{Key: "cmd", Value: salt.Str("_return")}, {Key: "jid", Value: job.Get("jid")}, {Key: "fun", Value: job.Get("fun")},
		{Key: "return", Value: salt.Bool(true)}, {Key: "retcode", Value: salt.Int(0)},
	}
	for session := m.signIn(ctx, nil); session != nil; {
		call := m.as.Request(session, load)
		reply, err := m.call(ctx, call.Frame)
		if err != nil {
			retry.Sleep(ctx, 250*time.Millisecond)
			if ctx.Err() != nil {
				break
			}
			continue
		}
		_, err = m.as.OpenReply(session, call, reply)
		if err == nil {
			return true
		}
		session = m.signIn(ctx, session)
	}
	return false
}
