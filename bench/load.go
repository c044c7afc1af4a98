//go:build linux

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"errors"
	"io"
	"log/slog"
	"net/rpc"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	loadCommand = "load"
	// dialsAtOnce is what simulated shims keep to, so the peers meet the same.
	dialsAtOnce = 512
)

// Load is a process of clients, as one may hold only so many sockets. The driver
// calls it over its standard input and output.
type Load struct {
	simulated *loadgen.Generator
	filler    atomic.Int64 // bytes of a peer's messages
	first     *identity.Credential
	flood     *flood
}

// Clients says whom a Load connects, and as whom.
type Clients struct {
	Peer  string // "" for gateways
	URLs  []string
	Root  []byte
	Realm string
	Keys  [][]byte
	Certs [][][]byte
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func serveLoad() {
	if err := rpc.Register(&Load{}); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
}

func (c Clients) credentials() (creds []*identity.Credential, err error) {
	root, err := identity.ParseChain([][]byte{c.Root})
	if err != nil {
		return nil, err
	}
	trust := &identity.Trust{Root: root[0], Realm: c.Realm}
	for i := range c.Keys {
		cred := &identity.Credential{Trust: trust}
		cred.Key, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), c.Keys[i])
		if err == nil {
			cred.Chain, err = identity.ParseChain(c.Certs[i])
		}
		if err == nil {
			cred.Name, err = identity.NameIn(cred.Chain[0].URIs)
		}
		if err != nil {
			return nil, err
		}
		creds = append(creds, cred)
	}
	return creds, nil
}

// Connect returns once all are connected.
func (l *Load) Connect(c Clients, _ *bool) error {
	creds, err := c.credentials()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	l.first = creds[0]
	// A storm's refusals are expected, and the driver is told their counts.
	l.simulated = loadgen.New(c.URLs, tunnel.Dialer{}, loadgen.Ping, slog.New(slog.DiscardHandler))
	dials, ctx := errgroup.WithContext(ctx)
	dials.SetLimit(dialsAtOnce)
	for _, cred := range creds {
		dials.Go(func() error {
			if c.Peer != "" {
				return dialPeer(ctx, c.Peer, c.URLs[0], cred, &l.filler)
			}
			m := l.simulated.Add(cred)
			retry.Until(ctx, 20*time.Millisecond, func() bool { return !m.ConnectedSince().IsZero() })
			return ctx.Err()
		})
	}
	return dials.Wait()
}

// Connected counts the minions whose connection is newer than since.
func (l *Load) Connected(since time.Time, n *int) error { //nolint:unparam // as net/rpc wants it
	*n = l.simulated.Connected(since)
	return nil
}

// Received counts the jobs, and a peer's messages of that size.
func (l *Load) Received(size int, n *int) error { //nolint:unparam // as net/rpc wants it
	*n = int(l.simulated.Jobs.Load() + l.filler.Load()/int64(size))
	return nil
}

// Troubles returns what the shims have had to note.
func (l *Load) Troubles(_ bool, counts *map[string]uint64) error { //nolint:unparam // as net/rpc wants it
	*counts = l.simulated.Tally.Counts()
	return nil
}

// Fetch has every minion fetch the file at once.
func (l *Load) Fetch(f File, _ *bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var all errgroup.Group
	for _, m := range l.simulated.Minions() {
		all.Go(func() error { return f.fetch(func(load salt.Map) (salt.Value, error) { return m.Ask(ctx, load) }) })
	}
	return all.Wait()
}

// clients is the driver's end of a Load.
type clients struct {
	r    *run
	rpc  *rpc.Client
	cmd  *exec.Cmd
	size int
}

func (r *run) connect(peer string, creds []*identity.Credential, urls ...string) *clients {
	cmd := exec.CommandContext(r.ctx, r.load, loadCommand)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	r.check(errors.Join(err1, err2, cmd.Start()))
	c := &clients{r, rpc.NewClient(pipes{out, in}), cmd, len(creds)}
	args := Clients{Peer: peer, URLs: urls, Root: creds[0].Trust.Root.Raw, Realm: creds[0].Trust.Realm}
	for _, cred := range creds {
		key, err := cred.Key.Bytes()
		r.check(err)
		args.Keys, args.Certs = append(args.Keys, key), append(args.Certs, identity.RawChain(cred.Chain))
	}
	call[bool](c, "Connect", args)
	return c
}

func call[Result, Args any](c *clients, method string, args Args) (result Result) {
	c.r.check(c.rpc.Call("Load."+method, args, &result))
	return result
}

func (c *clients) close() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}
