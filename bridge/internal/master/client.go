// Package master is the bridge's one connection to its salt-master. It owns the
// master's configuration, the sessions of the ids that have signed in, and the
// order in which requests get their turn.
//
// Every other part of the bridge calls it, from any goroutine.
package master

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

const (
	// MaxMessage bounds what is read from the master, with room for Salt's envelope.
	MaxMessage = message.MaxSize + 64<<10
	// SignInTimeout bounds one sign-in.
	SignInTimeout = time.Minute
	// DownHint is the next step when the master cannot be reached.
	DownHint = "start salt-master, or check --master-config"
	// BridgeID is the id under which the bridge speaks when no minion is enrolled.
	BridgeID = "_saltgate"

	// A worker that dies takes its request along, and the master says nothing.
	callTimeout   = 3 * time.Minute
	runnerTimeout = 15 * time.Minute
)

// UntakenError marks a request that was surely not carried out, so that it may
// be sent again, or to another master.
type UntakenError struct{ error }

func (u UntakenError) Unwrap() error { return u.error }

// ErrNoAnswer means that a request was sent, and that the master may or may not have carried it out.
var ErrNoAnswer = errors.New("the master gave no answer")

// Untaken wraps err in an UntakenError.
func Untaken(err error) error { return UntakenError{err} }

// IsUntaken reports whether err has an UntakenError in it.
func IsUntaken(err error) bool {
	_, ok := errors.AsType[UntakenError](err)
	return ok
}

// WasTaken reports whether a call that ended with err was carried out. It was, also if the answer came under a key
// that changed meanwhile, and cannot be read.
func WasTaken(err error) bool {
	return err == nil || errors.Is(err, salt.ErrWrongKey) && !IsUntaken(err)
}

// Keys is what a Client needs of the master's key directory.
type Keys struct {
	// Holder returns the bridge's key, if the master has accepted it under id.
	Holder func(conf *saltconf.Master, id string) (*salt.Minion, error)
	// AnyID returns an id under which the key is accepted.
	AnyID func(conf *saltconf.Master) (string, error)
	// Lend accepts the key under id until release is called.
	Lend func(conf *saltconf.Master, id string) (release func(), err error)
	// Used is called after each request, which may have left data in the master's cache.
	Used func(id string)
}

// Client makes requests to the master under any enrolled id.
type Client struct {
	// Timed is called after each call with the time at which it began. Set it before the first.
	Timed func(start time.Time)

	configDir string
	keys      Keys
	conf      atomic.Pointer[saltconf.Master]
	answered  atomic.Pointer[time.Time] // when the master last did
	pool      zmtp.Pool
	signIns   singleflight.Group

	mu       sync.Mutex
	sessions map[string]Session
}

// Session is the result of one id's sign-in.
type Session struct {
	*salt.Session
	as *salt.Minion
}

// NewClient returns a client of the master whose configuration, conf, was read from configDir.
func NewClient(configDir string, conf saltconf.Master, keys Keys) *Client {
	c := &Client{Timed: func(time.Time) {}, configDir: configDir, keys: keys, sessions: map[string]Session{}}
	c.conf.Store(&conf)
	c.answered.Store(&time.Time{})
	return c
}

// Close closes the idle connections.
func (c *Client) Close() { c.pool.Close() }

// Config returns the master's configuration as it was last read.
func (c *Client) Config() *saltconf.Master { return c.conf.Load() }

// Reread takes up the configuration again. A broken file leaves the last good one.
func (c *Client) Reread() {
	conf, err := saltconf.LoadMaster(c.configDir)
	if err == nil {
		c.conf.Store(&conf)
	}
}

// call tells a failure before sending from one after it.
func (c *Client) call(ctx context.Context, frame []byte) ([]byte, error) {
	addr := c.Config().RequestAddr
	conn, err := c.pool.Get(ctx, addr, MaxMessage)
	if err != nil {
		return nil, Untaken(fault.New(DownHint, "reach the master: %w", err))
	}
	defer c.Timed(time.Now())
	reply, err := conn.Call(ctx, frame)
	if errors.Is(err, zmtp.ErrTooLarge) {
		conn.Close()
		return nil, fmt.Errorf("the master's answer: %w", message.ErrTooLarge)
	}
	if err != nil {
		conn.Close()
		return nil, fault.New("see the master's log", "%w: %w", ErrNoAnswer, err)
	}
	c.pool.Put(addr, conn)
	c.answered.Store(new(time.Now()))
	return reply, nil
}

// SignIn makes a new session for id, which has the master's current AES key.
func (c *Client) SignIn(ctx context.Context, id string) (Session, error) {
	ctx, cancel := context.WithTimeout(ctx, SignInTimeout)
	defer cancel()
	conf := c.Config()
	// Signing in with no key on file would file it as pending, or even accept it.
	as, err := c.keys.Holder(conf, id)
	if err != nil {
		return Session{}, err
	}
	call := as.SignIn(id)
	reply, err := c.call(ctx, call.Frame)
	if err != nil {
		return Session{}, err
	}
	s, err := as.OpenSignIn(id, call, reply)
	if err != nil {
		return Session{}, fault.New("see the master's log", "sign in as %q: %w", id, err)
	}
	// Any user of this host could hold the port while the master is down.
	path := filepath.Join(conf.PKIDir, "master.pub")
	text, err := os.ReadFile(path)
	own, _ := salt.ParsePublicKey(text)
	if err != nil || own == nil || !own.Equal(s.Master) {
		return Session{}, fault.New("check --master-config, and what listens there",
			"%s did not answer with the key in %s", conf.RequestAddr, path)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sessions[id] = Session{s, as}
	return c.sessions[id], nil
}

func (c *Client) session(ctx context.Context, id string) (Session, error) {
	c.mu.Lock()
	s, ok := c.sessions[id]
	c.mu.Unlock()
	if ok {
		return s, nil
	}
	shared, err, _ := c.signIns.Do(id, func() (any, error) { return c.SignIn(ctx, id) })
	s, _ = shared.(Session)
	return s, err
}

// IsSignedIn reports whether id has a session.
func (c *Client) IsSignedIn(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, has := c.sessions[id]
	return has
}

// Forget drops the session of id.
func (c *Client) Forget(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.sessions, id)
}

// Request puts load to the master as id, and signs in again if it is told to.
func (c *Client) Request(ctx context.Context, id string, load salt.Map) (salt.Value, error) {
	defer c.keys.Used(id)
	cmd := load.Get("cmd").Text()
	timeout := callTimeout
	if cmd == "minion_runner" || cmd == "minion_publish" {
		timeout = runnerTimeout
	}
	options := c.Config().Options
	signed := cmd == "_return" && options.Bool("require_minion_sign_messages", false)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for range 3 {
		s, err := c.session(ctx, id)
		if err != nil {
			return nil, Untaken(err)
		}
		var call salt.Call
		if signed {
			call = s.as.SignedRequest(s.Session, load, options.Text("signing_algorithm"))
		} else {
			call = s.as.Request(s.Session, load)
		}
		reply, err := c.call(ctx, call.Frame)
		if err != nil {
			return nil, err
		}
		v, err := s.as.OpenReply(s.Session, call, reply)
		if err != nil {
			c.Forget(id)
		}
		said, isClear := errors.AsType[*salt.ClearReply](err)
		if !isClear || !said.WantsSignIn() {
			return v, err
		}
	}
	return nil, Untaken(fmt.Errorf("the master does not take the session that it gave %q", id))
}

// Own makes a request of the bridge's own, under whichever id is at hand.
func (c *Client) Own(ctx context.Context, cmd string, fields ...salt.Field) (salt.Value, error) {
	id, err := c.keys.AnyID(c.Config())
	if err != nil {
		return nil, Untaken(err)
	}
	return c.Request(ctx, id, append(salt.Map{{Key: "cmd", Value: salt.Str(cmd)}}, fields...))
}

// AsBridge makes a request of the bridge's own to a master that has no minion left.
func (c *Client) AsBridge(ctx context.Context, load salt.Map) error {
	release, err := c.keys.Lend(c.Config(), BridgeID)
	if err != nil {
		return err
	}
	defer c.Forget(BridgeID)
	defer release()
	_, err = c.Request(ctx, BridgeID, load)
	return err
}
