package trust

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// rogue is a gateway with a true certificate that does as the test says. It
// forwards calls, and sends no job unless told to.
type rogue struct {
	*lab.Lab
	ctx    context.Context
	url    string
	cred   *identity.Credential
	nats   *bus.Conn
	roster *roster.Roster
	work   sync.WaitGroup

	mu      sync.Mutex
	shims   map[identity.Name]*wire.Conn
	bridges map[string][]wire.Bridge
	jobs    map[string]wire.Job // by jid
	calls   []seenCall
	seen    bytes.Buffer // every frame, both ways
	tamper  func(answer []byte) []byte
}

type seenCall struct {
	from identity.Name
	wire.Call
}

func newRogue(ctx context.Context, l *lab.Lab) *rogue {
	r := &rogue{
		Lab:     l,
		ctx:     ctx,
		cred:    issue(l, identity.Gateway, "rogue"),
		shims:   map[identity.Name]*wire.Conn{},
		bridges: map[string][]wire.Bridge{},
		jobs:    map[string]wire.Job{},
	}
	quiet := slog.New(slog.DiscardHandler)
	var err error
	r.nats, err = bus.Connect(ctx, r.cred.Addresses.NATS, testca.Source(r.cred), quiet)
	l.Check(err)
	r.roster = roster.New(r.cred.Trust)
	r.work.Go(func() { r.nats.Tail(ctx, r.roster.Reader(bus.Any, tally.New(quiet), nil)) })
	for _, m := range l.Masters {
		r.work.Go(func() {
			r.nats.Tail(ctx, bus.Reader{Stream: bus.JobStream.Of(m.Fleet), Filter: bus.Jobs(m.Fleet), Each: r.keepJob})
		})
	}
	_, err = r.nats.Subscribe(bus.Bridges(bus.Any), r.keepBridge)
	l.Check(err)
	server := httptest.NewServer(http.HandlerFunc(r.serve))
	r.url = server.URL
	l.Cleanup(func() {
		server.Close()
		r.work.Wait()
		r.nats.Close()
	})
	return r
}

func (r *rogue) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rogue) keepJob(stored bus.Stored) {
	if m, err := bus.Decode[bus.JobMessage](stored.Data); err == nil && m.Job != nil {
		head, _ := message.PeekJob(*m.Job)
		r.locked(func() { r.jobs[head.JID] = *m.Job })
	}
}

func (r *rogue) keepBridge(m *nats.Msg) {
	if a, err := bus.OpenBridgeAdvert(m.Subject, m.Data, r.roster.ActiveKey); err == nil {
		r.locked(func() { r.bridges[bus.FleetOf(m.Subject)] = []wire.Bridge{a.Bridge} })
	}
}

func (r *rogue) serve(w http.ResponseWriter, req *http.Request) {
	ws, err := websocket.Accept(w, req, &websocket.AcceptOptions{Subprotocols: []string{wire.Nested}})
	if err != nil {
		return
	}
	socket := websocket.NetConn(context.Background(), ws, websocket.MessageBinary)
	inner := tls.Server(socket, testca.Source(r.cred).ServerTLS())
	conn := wire.NewConn(inner, socket)
	defer conn.Close()
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	context.AfterFunc(ctx, conn.Close)
	if _, err := conn.Read(); err != nil {
		return
	}
	name, _ := r.cred.Trust.Issued(inner.ConnectionState().PeerCertificates)
	r.write(conn, wire.Frame{Welcome: &wire.Welcome{Version: wire.Version, Time: time.Now()}})
	r.locked(func() { r.shims[name] = conn })
	var work sync.WaitGroup
	defer work.Wait()
	defer stop()
	work.Go(func() {
		retry.Every(ctx, 200*time.Millisecond, func() {
			var live []wire.Bridge
			r.locked(func() { live = r.bridges[name.Fleet] })
			r.write(conn, wire.Frame{Manifest: r.roster.Manifest(name.Fleet).Signed})
			r.write(conn, wire.Frame{Bridges: &wire.Bridges{Live: live}})
		})
	})
	for f, err := conn.Read(); err == nil; f, err = conn.Read() {
		r.locked(func() { r.seen.Write(f.Encode()) })
		if call := f.Call; call != nil {
			work.Go(func() {
				answer := r.ask(name, *call)
				r.locked(func() {
					r.calls = append(r.calls, seenCall{name, *call})
					if r.tamper != nil {
						answer = r.tamper(answer)
					}
				})
				r.write(conn, wire.Frame{Answer: &wire.Answer{ID: call.ID, Body: answer}})
			})
		}
	}
}

func (r *rogue) write(conn *wire.Conn, f wire.Frame) {
	r.locked(func() { r.seen.Write(f.Encode()) })
	_ = conn.Send(f) // the shim may be restarting
}

// ask puts a call to a bridge as if it came from that minion.
func (r *rogue) ask(as identity.Name, call wire.Call) []byte {
	reply := bus.Answers(as.Fleet, "rogue") + rand.Text()
	sub, err := r.nats.SubscribeSync(reply)
	if err != nil || r.nats.PublishRequest(bus.Calls(as.Fleet, call.Bridge)+record.Token(as.ID), reply, call.Body) != nil {
		return nil
	}
	defer sub.Unsubscribe() //nolint:errcheck // it ends with the connection otherwise
	ctx, cancel := context.WithTimeout(r.ctx, lab.Patience)
	defer cancel()
	if m, err := sub.NextMsgWithContext(ctx); err == nil {
		return m.Data
	}
	return nil
}

func nameOf(m *lab.Minion) identity.Name { return identity.NewName(identity.Minion, m.Fleet, m.ID) }

func (r *rogue) send(to *lab.Minion, frames ...wire.Frame) {
	var conn *wire.Conn
	r.locked(func() { conn = r.shims[nameOf(to)] })
	for _, f := range frames {
		r.write(conn, f)
	}
}

// job has a master publish a job, and returns it as the stream holds it.
func (r *rogue) job(m *lab.Master, args ...string) (f wire.Frame) {
	r.Helper()
	jid := m.Async(args...)
	r.Until("the job is in the stream", func() (err error) {
		r.locked(func() {
			job, ok := r.jobs[jid]
			job.Body = slices.Clone(job.Body)
			f, err = wire.Frame{Job: &job}, lab.Unless(ok, "it is not")
		})
		return err
	})
	return f
}

// capture makes all minions connect to the rogue. They enrol through a true
// gateway, which is then killed.
func (r *rogue) capture() {
	honest := r.AddGateway("--plain-http")
	for _, m := range r.Minions {
		m.Join("--url", honest.URL())
		m.Shim.Args = append(m.Shim.Args, "--url", r.url)
	}
	honest.Kill()
	for _, m := range r.Minions {
		m.Start()
	}
	r.Settle()
}
