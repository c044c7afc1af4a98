package standin

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"path/filepath"
	"strconv"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

const (
	redial         = 100 * time.Millisecond
	signInTimeout  = 5 * time.Second
	requestTimeout = 60 * time.Second
	requestTries   = 3
)

var errFinger = errors.New("the master's key does not match master_finger")

// exchange sends one request. Like a REQ socket, it waits for the port to
// open, and never sends again by itself: a lost reply costs the whole timeout.
func exchange(ctx context.Context, addr string, frame []byte, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := zmtp.Dial(ctx, addr, zmtp.Req, maxMessage)
	for err != nil && pause(ctx, redial) {
		conn, err = zmtp.Dial(ctx, addr, zmtp.Req, maxMessage)
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, err := conn.Call(ctx, frame)
	if err != nil {
		<-ctx.Done()
	}
	return reply, err
}

func (m *minion) addr(port int) string {
	return net.JoinHostPort(m.Options.Text("master"), strconv.Itoa(port))
}

func (m *minion) requestAddr() string { return m.addr(cmp.Or(m.Options.Int("master_port"), 4506)) }

func (m *minion) publishAddr() string {
	return m.addr(cmp.Or(m.Options.Int("publish_port"), m.session.Load().PublishPort))
}

// signIn tries until the master accepts or refuses for good, or m.patience ends.
func (m *minion) signIn(ctx context.Context) error {
	for said, began := "", time.Now(); ; {
		err := m.signInOnce(ctx)
		if errors.Is(err, salt.ErrRefused) && !m.Options.Bool("rejected_retry", false) || errors.Is(err, errFinger) {
			m.quit(err)
			return err
		}
		if err == nil || m.patience > 0 && time.Since(began) > m.patience || !pause(ctx, 3*redial) {
			return err
		}
		if err.Error() != said {
			said = err.Error()
			m.log.Printf("signing in: %s", said)
		}
	}
}

func (m *minion) signInOnce(ctx context.Context) error {
	call := m.wire.SignIn(m.ID)
	reply, err := exchange(ctx, m.requestAddr(), call.Frame, signInTimeout)
	if err != nil {
		return err
	}
	s, err := m.wire.OpenSignIn(m.ID, call, reply)
	if err != nil {
		return err
	}
	pem, path := salt.PublicPEM(s.Master), filepath.Join(m.PKIDir, "minion_master.pub")
	pinned, err := readPublicKey(path)
	if errors.Is(err, fs.ErrNotExist) {
		pinned, err = s.Master, writeFile(path, pem)
	}
	if err != nil {
		return err
	}
	if !pinned.Equal(s.Master) {
		return errors.New("the master's key is not the one in minion_master.pub")
	}
	if finger := m.Options.Text("master_finger"); finger != "" && finger != salt.Finger(pem) {
		return errFinger
	}
	m.session.Store(s)
	return nil
}

func (m *minion) request(ctx context.Context, cmd string, fields ...salt.Field) (salt.Value, error) {
	return m.requestWithin(ctx, requestTimeout, requestTries, append(salt.Map{text("cmd", cmd)}, fields...))
}

// requestWithin sends the same bytes at each try, as Salt does, and signs in
// again once if the reply will not decrypt.
func (m *minion) requestWithin(ctx context.Context, timeout time.Duration, tries int, load salt.Map) (salt.Value, error) {
	for again := false; ; again = true {
		s := m.session.Load()
		call := m.wire.Request(s, load)
		reply, err := exchange(ctx, m.requestAddr(), call.Frame, timeout)
		for try := 1; err != nil && try < tries; try++ {
			reply, err = exchange(ctx, m.requestAddr(), call.Frame, timeout)
		}
		if err != nil {
			return nil, err
		}
		v, err := m.wire.OpenReply(s, call, reply)
		if err == nil || again {
			return v, err
		}
		if err := m.signIn(ctx); err != nil {
			return nil, err
		}
	}
}
