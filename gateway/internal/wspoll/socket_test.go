package wspoll_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"go.uber.org/goleak"

	"github.com/saltgate/saltgate/gateway/internal/wspoll"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// owner keeps what it reads.
type owner struct {
	socket  *wspoll.Socket
	from    io.Reader
	got     chan []byte
	ended   chan error
	drained chan error
}

func (o *owner) Serve() bool {
	for o.socket.Impatient = true; ; {
		b := make([]byte, 1000)
		n, err := o.from.Read(b)
		if n > 0 {
			o.got <- b[:n]
		}
		if errors.Is(err, wspoll.ErrIdle) {
			return true
		}
		if err != nil {
			o.ended <- err
			return false
		}
	}
}

func (o *owner) Drained(err error) { o.drained <- err }

type rig struct {
	poller   *wspoll.Poller
	listener net.Listener
	stop     func()
}

func newRig(t *testing.T) *rig {
	if runtime.GOOS != "linux" {
		t.Skip("elsewhere each socket keeps a goroutine")
	}
	r := &rig{poller: must(wspoll.NewPoller()), listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.poller.Run(ctx) })
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(func() { r.stop(); r.listener.Close() })
	return r
}

// watch returns the client's end too. With webSocket, the owner reads through a Stream.
func (r *rig) watch(t *testing.T, webSocket bool) (*owner, net.Conn) {
	client := must(net.Dial("tcp", r.listener.Addr().String()))
	t.Cleanup(func() { client.Close() })
	socket := wspoll.Wrap(must(r.listener.Accept()))
	o := &owner{socket, socket, make(chan []byte, 10_000), make(chan error, 1), make(chan error, 100)}
	if webSocket {
		o.from = wspoll.NewStream(socket)
	}
	r.poller.Watch(socket, o)
	return o, client
}

func (o *owner) read(n int) (all []byte) {
	for len(all) < n {
		all = append(all, <-o.got...)
	}
	return all
}

func TestIdleSocketsHaveNoGoroutines(t *testing.T) {
	r := newRig(t)
	const sockets = 500
	before := runtime.NumGoroutine()
	var owners []*owner
	for range sockets {
		o, client := r.watch(t, false)
		must(client.Write([]byte("hello")))
		if got := o.read(5); string(got) != "hello" {
			t.Fatalf("got %q", got)
		}
		owners = append(owners, o)
	}
	for began := time.Now(); runtime.NumGoroutine() > before+sockets/10; runtime.Gosched() {
		if time.Since(began) > time.Minute {
			t.Fatalf("%d goroutines became %d", before, runtime.NumGoroutine())
		}
	}
	r.stop()
	for _, o := range owners {
		if len(o.ended) != 1 {
			t.Fatal("the poller ended before an owner had")
		}
	}
	if late, _ := r.watch(t, false); len(late.ended) != 1 {
		t.Error("a poller that has ended took a socket")
	}
}

func TestAWriteNeverWaitsAndLosesNothing(t *testing.T) {
	o, client := newRig(t).watch(t, false)
	var sent []byte
	for random := rand.NewChaCha8([32]byte{1}); !o.socket.Congested(); {
		piece := must(io.ReadAll(io.LimitReader(random, 50_000)))
		must(o.socket.Write(piece))
		sent = append(sent, piece...)
	}
	must(o.socket.Write([]byte("behind the backlog")))
	sent = append(sent, "behind the backlog"...)
	if got := must(io.ReadAll(io.LimitReader(client, int64(len(sent))))); !bytes.Equal(got, sent) {
		t.Errorf("%d bytes came changed", len(sent))
	}
	if err := <-o.drained; err != nil {
		t.Error(err)
	}
}

func TestTheBacklogIsBounded(t *testing.T) {
	o, _ := newRig(t).watch(t, false)
	for written := 0; written < 1<<30; written += 1 << 16 {
		if _, err := o.socket.Write(make([]byte, 1<<16)); err != nil {
			return
		}
	}
	t.Error("a peer that reads nothing was sent a gigabyte")
}

func masked(op ws.OpCode, fin bool, payload []byte) []byte {
	return must(ws.CompileFrame(ws.MaskFrame(ws.NewFrame(op, fin, payload))))
}

// idling says ErrIdle between any two pieces of what it holds.
type idling struct {
	net.Conn
	data   []byte
	random *rand.Rand
	wrote  bytes.Buffer
}

func (c *idling) Write(b []byte) (int, error) { return c.wrote.Write(b) }

func (c *idling) SetWriteDeadline(time.Time) error { return nil }

func (c *idling) Read(b []byte) (int, error) {
	switch {
	case len(c.data) == 0:
		return 0, io.EOF
	case c.random.IntN(2) == 0:
		return 0, wspoll.ErrIdle
	}
	n := copy(b[:min(len(b), 1+c.random.IntN(1+len(c.data)/20))], c.data)
	c.data = c.data[n:]
	return n, nil
}

func readAll(data []byte, seed uint64) (got, wrote []byte, err error) {
	conn := &idling{data: data, random: rand.New(rand.NewPCG(seed, 1))}
	stream := wspoll.NewStream(conn)
	for b := make([]byte, 777); err == nil || errors.Is(err, wspoll.ErrIdle); {
		var n int
		n, err = stream.Read(b)
		got = append(got, b[:n]...)
	}
	return got, conn.wrote.Bytes(), err
}

func TestAStreamResumesAnywhere(t *testing.T) {
	long := bytes.Repeat([]byte("0123456"), 10_000)
	for _, frames := range [][][]byte{
		{
			masked(ws.OpBinary, false, long[:200]), masked(ws.OpPing, true, []byte("there?")),
			masked(ws.OpContinuation, true, long[200:]), masked(ws.OpPong, true, nil),
		},
		{
			masked(ws.OpBinary, true, nil), masked(ws.OpPing, true, []byte("there?")), masked(ws.OpBinary, true, long[:3]),
			masked(ws.OpBinary, true, long[3:]), masked(ws.OpClose, true, nil),
			{1},
		},
	} {
		answer := "\x8a\x06there?"
		if len(frames) > 4 { // a Close is answered with one
			answer += "\x88\x02\x03\xe8"
		}
		for seed := range uint64(50) {
			got, wrote, err := readAll(bytes.Join(frames, nil), seed)
			if !bytes.Equal(got, long) || !errors.Is(err, io.EOF) || string(wrote) != answer {
				t.Fatalf("seed %d: %d bytes came, %v, and the answer was %q", seed, len(got), err, wrote)
			}
		}
	}
}

func TestAStreamRefusesWhatBreaksTheProtocol(t *testing.T) {
	for what, data := range map[string][]byte{
		"no mask":           must(ws.CompileFrame(ws.NewBinaryFrame([]byte("0123456789")))),
		"text":              masked(ws.OpText, true, []byte("x")),
		"a stray part":      masked(ws.OpContinuation, true, []byte("x")),
		"a long ping":       masked(ws.OpPing, true, make([]byte, 126)),
		"a negative length": {0x82, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5},
	} {
		if got, _, err := readAll(data, 1); len(got) > 0 || errors.Is(err, io.EOF) {
			t.Errorf("%s gave %q, %v", what, got, err)
		}
	}
}

func TestAStreamOnASocketSeesThePeerGo(t *testing.T) {
	o, client := newRig(t).watch(t, true)
	must(client.Write(masked(ws.OpBinary, true, []byte("bye"))))
	client.Close()
	if got, err := o.read(3), <-o.ended; string(got) != "bye" || !errors.Is(err, io.EOF) {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzStream(f *testing.F) {
	f.Add(append(masked(ws.OpBinary, false, []byte("a")), masked(ws.OpPing, true, []byte("b"))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		one, _, _ := readAll(data, 1)
		other, _, _ := readAll(data, 2)
		if !bytes.Equal(one, other) || len(one) > len(data) {
			t.Errorf("%x came in one way, and %x in another", one, other)
		}
	})
}
