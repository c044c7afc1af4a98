package transport_test

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
	"github.com/saltgate/saltgate/minionshim/internal/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const limit = 100_000

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// port serves one connection, and returns its address and why that ended.
func port(t *testing.T, serve func(context.Context, net.Conn) error) (string, <-chan error) {
	listener, ended := must(net.Listen("tcp", "127.0.0.1:0")), make(chan error, 1)
	go func() {
		defer listener.Close()
		conn := must(listener.Accept())
		defer conn.Close()
		ended <- serve(t.Context(), conn)
	}()
	return listener.Addr().String(), ended
}

func echo(ctx context.Context, conn net.Conn) error {
	minion, err := transport.AcceptRequests(ctx, conn, limit)
	for err == nil {
		var req transport.Request
		req, err = minion.Next()
		if err == nil {
			req.Reply(req.Body)
		}
	}
	return err
}

func publisher(job []byte) func(context.Context, net.Conn) error {
	return func(ctx context.Context, conn net.Conn) error {
		sub, err := transport.AcceptSubscriber(ctx, conn)
		if err != nil {
			return err
		}
		return sub.Listen(func() { _ = sub.Send(job) })
	}
}

func framed(mid int64, body salt.Value) []byte {
	return salt.Map{{Key: "head", Value: salt.Map{{Key: "mid", Value: salt.Int(mid)}}.Pack()}, {Key: "body", Value: body}}.Pack()
}

// client is a minion's end. Its send does nothing where the transport has no such message.
type client struct {
	send  func([]byte) error
	recv  func() ([]byte, error)
	close func() error
}

var clients = map[string]func(ctx context.Context, address string, jobs bool) client{
	"zeromq": func(ctx context.Context, address string, jobs bool) client {
		c := must(zmtp.Dial(ctx, address, map[bool]zmtp.SocketType{true: zmtp.Sub, false: zmtp.Req}[jobs], 2*limit))
		return client{func(b []byte) error { return c.Send(nil, b) }, func() ([]byte, error) {
			frames, err := c.Recv()
			return bytes.Join(frames, nil), err
		}, c.Close}
	},
	"tcp": func(_ context.Context, address string, jobs bool) client {
		conn := must(net.Dial("tcp", address))
		r := bufio.NewReader(conn)
		if jobs {
			must(conn.Write(framed(0, salt.Str("its id"))))
		}
		return client{func(b []byte) error { _, err := conn.Write(framed(1, b)); return err }, func() ([]byte, error) {
			value, err := pack.Read(r, 2*limit)
			frame, _ := salt.ParseMap(value)
			return unwrap(frame.Get("body"), jobs), err
		}, conn.Close}
	},
	"ws": func(ctx context.Context, address string, jobs bool) client {
		ws, _, err := websocket.Dial(ctx, "http://"+address+"/ws", nil)
		must(ws, err).SetReadLimit(2 * limit)
		return client{func(b []byte) error { return ws.Write(ctx, websocket.MessageBinary, b) }, func() ([]byte, error) {
			_, message, err := ws.Read(ctx)
			return unwrap(message, jobs), err
		}, ws.CloseNow}
	},
}

// unwrap takes a job out of the text that it is on tcp and ws.
func unwrap(v salt.Value, job bool) []byte {
	if job {
		return []byte(v.Text())
	}
	return v
}

func TestEachTransportCarriesRequestsAndJobs(t *testing.T) {
	message := []byte(salt.Str(strings.Repeat("\xff", limit-100)))
	for name, dial := range clients {
		t.Run(name, func(t *testing.T) {
			address, ended := port(t, echo)
			c := dial(t.Context(), address, false)
			for range 2 {
				must(0, c.send(message))
				if got, err := c.recv(); !bytes.Equal(got, message) {
					t.Errorf("%d bytes came back, %v", len(got), err)
				}
			}
			_ = c.send(salt.Str(make([]byte, limit+1))) // it may be cut off first
			if got, err := c.recv(); err == nil {
				t.Errorf("a request above the limit got %d bytes", len(got))
			}
			_ = c.close()
			<-ended

			address, ended = port(t, publisher(message))
			c = dial(t.Context(), address, true)
			if got, err := c.recv(); !bytes.Equal(got, message) {
				t.Errorf("a job of %d bytes came, %v", len(got), err)
			}
			_ = c.close()
			<-ended
		})
	}
}

func TestTCPRepliesInAnyOrderAndOutlastsOneWithNoAnswer(t *testing.T) {
	address, ended := port(t, func(ctx context.Context, conn net.Conn) error {
		minion := must(transport.AcceptRequests(ctx, conn, limit))
		first, second, third := must(minion.Next()), must(minion.Next()), must(minion.Next())
		second.Reply(nil)
		third.Reply(third.Body)
		first.Reply(first.Body)
		return nil
	})
	conn := must(net.Dial("tcp", address))
	defer conn.Close()
	must(conn.Write(bytes.Join([][]byte{framed(1, salt.Int(10)), framed(2, salt.Int(20)), framed(3, salt.Int(30))}, nil)))
	r := bufio.NewReader(conn)
	for _, want := range [][]byte{framed(3, salt.Int(30)), framed(1, salt.Int(10))} {
		if got, err := pack.Read(r, limit); !bytes.Equal(got, want) {
			t.Errorf("got %x, %v; want %x", got, err, want)
		}
	}
	<-ended
}

func TestWhatIsNoMinionIsNamed(t *testing.T) {
	address, ended := port(t, echo)
	conn := must(net.Dial("tcp", address))
	defer conn.Close()
	must(conn.Write([]byte{0x16, 3, 1})) // TLS
	if err := <-ended; !strings.Contains(err.Error(), "`ssl`") {
		t.Errorf("TLS gave %v", err)
	}

	address, ended = port(t, echo)
	page := &websocket.DialOptions{HTTPHeader: http.Header{"Origin": {"http://" + address}}}
	_, _, err := websocket.Dial(t.Context(), "http://"+address, page) //nolint:bodyclose // there is none
	if err == nil || !strings.Contains((<-ended).Error(), "web page") {
		t.Errorf("a web page got %v", err)
	}
}
