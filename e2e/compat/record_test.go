package compat

import (
	"context"
	"encoding/json"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim"
)

var recordAs = flag.String("record", "", "`name` of a new directory of testdata, for this release")

// passed is one frame of a connection, with its length.
type passed struct {
	FromShim bool   `json:"from_shim"`
	Frame    []byte `json:"frame"`
}

// tap sits between a shim and a gateway, with the keys of both.
type tap struct {
	*lab.Lab
	mu     sync.Mutex
	frames []passed
}

func (t *tap) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{wire.Direct}})
	t.Check(err)
	gateway, err := tunnel.Dialer{}.Connect(r.Context(), t.URL, credential(t.Lab, "minion1-shim"))
	t.Check(err)
	stream := websocket.NetConn(context.Background(), ws, websocket.MessageBinary)
	shim := wire.NewConn(stream, stream)
	pass := func(from, to *wire.Conn) {
		defer to.Close()
		for f, err := from.Read(); err == nil; f, err = from.Read() {
			t.mu.Lock()
			t.frames = append(t.frames, passed{from == shim, f.Encode()})
			t.mu.Unlock()
			_ = to.Send(f) // the other direction ends then
		}
	}
	var both sync.WaitGroup
	both.Go(func() { pass(shim, gateway.Conn) })
	pass(gateway.Conn, shim)
	both.Wait()
}

func save[V any](l *lab.Lab, path string, v V) {
	text, err := json.MarshalIndent(v, "", " ")
	l.Check(err)
	l.Write(path, string(text)+"\n")
}

func TestRecord(t *testing.T) {
	to := filepath.Join("testdata", *recordAs)
	if *recordAs == "" {
		t.Skip("pass -record NAME to add a fixture")
	} else if _, err := os.Stat(to); err == nil {
		t.Fatalf("%s exists, and a release's fixture never changes", to)
	}
	l := labtest.NewWithStandIns(t)
	l.StartCA(lasting...)
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	master := l.AddMaster()
	web := l.NewMinion(labtest.Fleet, "web1", "grains: {role: web}\n").Join()
	l.Admin("ca", "issue", "--id", "gone", "--out", l.Path("gone"))
	l.Admin("ca", "revoke", "gone")
	l.Admin("ca", "fleet", labtest.Fleet, "--job-expiry", "5m")
	s := story{Token: l.Token("--id", "web2", "--ttl", "3400d")}

	wiretap := &tap{Lab: l}
	server := httptest.NewUnstartedServer(wiretap)
	server.TLS = identity.Source(identity.Fixed(credential(l, "gw1")).Current).ServerTLS()
	server.TLS.Certificates = append(server.TLS.Certificates, *credential(l, "gw1").TLS())
	server.StartTLS()
	defer server.Close()
	web.Shim.Args = append(web.Shim.Args, "--url", server.URL)
	web.Start()
	l.Settle()
	web.Call("mine.send", "role", "mine_function=grains.get", "key=role")
	s.Returned = master.Async("web1", "test.echo", strings.Repeat("hello ", 200))
	l.Until("it has returned", func() error {
		return lab.Unless(strings.Contains(l.TryAdmin("jobs", s.Returned).Out, "returned"), "it has not")
	})
	s.Unsent = master.Async("web1", "cmd.run", "until [ -e "+l.Path("go")+" ]; do sleep 0.1; done; echo late")
	web.Shim.Says(s.Unsent)
	wiretap.mu.Lock()
	save(l, filepath.Join(to, "connection.json"), wiretap.frames)
	wiretap.mu.Unlock()
	master.Bridge.Stop()
	l.Write(l.Path("go"), "")
	web.Await("holding the return", func(s minionshim.Status) bool { return s.OutboxMessages == 1 })
	web.Shim.Stop()
	l.Gateways[0].Stop()

	// These two streams forget, so their messages are also kept apart.
	nats := natsAs(t.Context(), l, "centre/admin")
	for _, stream := range []bus.FleetStream{bus.LedgerStream, bus.PresenceStream} {
		var all []bus.Stored
		keep := func(m bus.Stored) { all = append(all, m) }
		l.Check(nats.Scan(t.Context(), bus.Reader{Stream: stream.Of(labtest.Fleet), Filter: stream.Subject(labtest.Fleet, ">"), Each: keep}))
		save(l, filepath.Join(to, string(stream)+".json"), all)
	}
	l.Admin("backup", l.Path("backup"))
	l.Centre.Stop()
	save(l, filepath.Join(to, "story.json"), s)
	for _, name := range []string{"backup", "centre", "gw1", "master1-bridge", "master1/pki", "minion1-shim", "minion1/pki"} {
		copyTree(l, l.Path(name), filepath.Join(to, "state", name))
	}
}
