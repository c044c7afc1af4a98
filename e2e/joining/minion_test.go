package joining

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

const maxMessage = 1 << 20

// minion is a simulated salt-minion that answers every job with true. It never
// repeats an event, so a repeat at the master is the product's.
type minion struct {
	*lab.Minion
	as      *salt.Minion
	session *salt.Session
	signIns atomic.Int64
	pillars atomic.Int64
}

func text(key, value string) salt.Field { return salt.Field{Key: key, Value: salt.Str(value)} }

func (m *minion) call(ctx context.Context, frame []byte) ([]byte, error) {
	conn, err := zmtp.Dial(ctx, fmt.Sprint("127.0.0.1:", m.Port), zmtp.Req, maxMessage)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Call(ctx, frame)
}

func (m *minion) signIn(ctx context.Context) error {
	for {
		call := m.as.SignIn(m.ID)
		reply, err := m.call(ctx, call.Frame)
		if err == nil {
			m.signIns.Add(1)
			m.session, err = m.as.OpenSignIn(m.ID, call, reply)
			return err
		}
		retry.Sleep(ctx, 250*time.Millisecond) // the shim has yet to listen
		if ctx.Err() != nil {
			return err
		}
	}
}

func (m *minion) request(ctx context.Context, load ...salt.Field) error {
	call := m.as.Request(m.session, load)
	reply, err := m.call(ctx, call.Frame)
	if err == nil {
		_, err = m.as.OpenReply(m.session, call, reply)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", load[0].Value.Text(), err)
	}
	return nil
}

// run goes on from the sign-in as a stock minion does: pillar, subscription, two start events.
func (m *minion) run(ctx context.Context) error {
	grains := salt.Field{Key: "grains", Value: salt.Map{text("id", m.ID), text("os", "Debian")}.Pack()}
	if err := m.request(ctx, text("cmd", "_pillar"), grains, text("saltenv", "base"), text("ver", "2")); err != nil {
		return err
	}
	m.pillars.Add(1)
	conn, err := zmtp.Dial(ctx, fmt.Sprint("127.0.0.1:", m.Port-1), zmtp.Sub, maxMessage)
	if err != nil {
		return err
	}
	var closer sync.WaitGroup
	defer closer.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	closer.Go(func() {
		<-ctx.Done()
		conn.Close()
	})
	for _, tag := range []string{"minion_start", "salt/minion/" + m.ID + "/start"} {
		err = errors.Join(err, m.request(ctx, text("cmd", "_minion_event"), text("tag", tag), text("data", "Minion "+m.ID+" started"),
			salt.Field{Key: "pretag", Value: salt.Nil()}))
	}
	for err == nil {
		var frames [][]byte
		frames, err = conn.Recv()
		if err == nil {
			err = m.answer(ctx, frames[len(frames)-1])
		}
	}
	return err
}

func (m *minion) answer(ctx context.Context, frame []byte) error {
	job, err := salt.OpenJob(m.session.JobKey, frame)
	if errors.Is(err, salt.ErrWrongKey) {
		err = m.signIn(ctx)
		if err == nil {
			job, err = salt.OpenJob(m.session.JobKey, frame)
		}
	}
	if err != nil || job.Get("jid") == nil { // the shim's probe has none
		return err
	}
	result := salt.Bool(true)
	if job.Get("fun").Text() == "saltutil.find_job" {
		result = salt.Map{}.Pack()
	}
	return m.request(
		ctx,
		text("cmd", "_return"),
		text("jid", job.Get("jid").Text()),
		text("fun", job.Get("fun").Text()),
		salt.Field{
			Key:   "return",
			Value: result,
		},
		salt.Field{Key: "success", Value: salt.Bool(true)},
		salt.Field{Key: "retcode", Value: salt.Int(0)},
	)
}
