package zmtp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// greeting has libzmq's padding, which ours lacks.
var greeting = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x01NULL" + strings.Repeat("\x00", 48)

func frame(flags byte, body string) string { return string([]byte{flags, byte(len(body))}) + body }

func hello(peer SocketType) string {
	return greeting + frame(
		flagCommand,
		fmt.Sprintf("\x05READY\x08Identity\x00\x00\x00\x02me\x0bSocket-Type\x00\x00\x00%c%s", len(peer), peer),
	)
}

// script is a peer that says fixed bytes, and keeps what it is told.
type script struct {
	net.Conn
	says  io.Reader
	heard bytes.Buffer
}

func (s *script) Read(b []byte) (int, error)       { return s.says.Read(b) }
func (s *script) Write(b []byte) (int, error)      { return s.heard.Write(b) }
func (s *script) SetDeadline(time.Time) error      { return nil }
func (s *script) SetWriteDeadline(time.Time) error { return nil }

// scripted returns a Router whose peer has shaken hands, and goes on with says.
func scripted(t *testing.T, says string, limit int) (*Conn, *bytes.Buffer) {
	t.Helper()
	s := &script{says: strings.NewReader(hello(Req) + says)}
	c, err := Handshake(s, Router, limit)
	if err != nil {
		t.Fatal(err)
	}
	s.heard.Reset()
	return c, &s.heard
}

func TestHandshakeBytes(t *testing.T) {
	s := &script{says: strings.NewReader(hello(Pub))}
	_, err := Handshake(s, Sub, 0)
	want := strings.Replace(greeting, "\x01\x7f", "\x00\x7f", 1) + "\x04\x19\x05READY\x0bSocket-Type\x00\x00\x00\x03SUB"
	if err != nil || s.heard.String() != want {
		t.Errorf("sent %q, %v", &s.heard, err)
	}
}

func TestHandshakeRefuses(t *testing.T) {
	for name, c := range map[string]struct{ says, want string }{
		"silence":       {"", "EOF"},
		"tcp transport": {"\x82\xa4head", "transport: zeromq"},
		"version 2":     {strings.Replace(greeting, "\x03", "\x02", 1), "ZMTP 3"},
		"curve":         {strings.Replace(greeting, "NULL\x00", "CURVE", 1), "NULL mechanism"},
		"error":         {greeting + frame(flagCommand, "\x05ERROR\x00"), "READY"},
		"no command":    {greeting + frame(0, "\x05READY"), "READY"},
		"other port":    {hello(Sub), "swapped"},
		"cut property":  {greeting + frame(flagCommand, "\x05READY\x0bSocket-Type\xff\xff\xff\xffREQ"), `a "" socket`},
		"long command":  {greeting + "\x06\x00\x00\x00\x00\x00\x00\x10\x01", "above the limit"},
	} {
		if _, err := Handshake(&script{says: strings.NewReader(c.says)}, Router, 1<<20); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v; want %q", name, err, c.want)
		}
	}
}

const smallLimit = 8

var messages = map[string]struct{ says, want, answer string }{
	"request":         {frame(flagMore, "") + frame(0, "hi"), `["" "hi"]`, ""},
	"long form":       {"\x02\x00\x00\x00\x00\x00\x00\x00\x02hi", `["hi"]`, ""},
	"heartbeat":       {frame(flagCommand, "\x04PING\x00\x0acontext") + frame(0, "hi"), `["hi"]`, frame(flagCommand, "\x04PONGcontext")},
	"cut heartbeat":   {frame(flagCommand, "\x04PING") + frame(0, "hi"), `["hi"]`, frame(flagCommand, "\x04PONG")},
	"unknown command": {frame(flagCommand, "\xffX") + frame(0, "hi"), `["hi"]`, ""},
	"subscribe":       {frame(flagCommand, "\x09SUBSCRIBEweb"), `["\x01web"]`, ""},
	"cancel":          {frame(flagCommand, "\x06CANCELweb"), `["\x00web"]`, ""},
	"at the limit":    {frame(flagMore, "1234") + frame(0, "5678"), `["1234" "5678"]`, ""},
	"over in sum":     {frame(flagMore, "1234") + frame(0, "56789"), "above the limit", ""},
	"largest size":    {"\x02\xff\xff\xff\xff\xff\xff\xff\xff", "above the limit", ""},
	"endless":         {strings.Repeat(frame(flagMore, ""), maxFrames), "more than 8 frames", ""},
	"cut short":       {"\x00\x05hi", "unexpected EOF", ""},
}

func TestRecv(t *testing.T) {
	for name, m := range messages {
		c, heard := scripted(t, m.says, smallLimit)
		frames, err := c.Recv()
		if got := fmt.Sprintf("%q %v", frames, err); !strings.Contains(got, m.want) || heard.String() != m.answer {
			t.Errorf("%s: got %s and answered %q; want %s and %q", name, got, heard, m.want, m.answer)
		}
	}
}

func TestSetLimit(t *testing.T) {
	c, _ := scripted(t, frame(0, "hi")+frame(0, "hi"), 0)
	c.SetLimit(2)
	_, within := c.Recv()
	c.SetLimit(1)
	if _, above := c.Recv(); within != nil || above == nil {
		t.Errorf("within the limit: %v; above it: %v", within, above)
	}
}

func TestDeclaredSizeCostsNoMemory(t *testing.T) {
	c, _ := scripted(t, "\x02\x00\x00\x00\x00\x10\x00\x00\x00little", 1<<30)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := c.Recv()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 1<<20 {
		t.Errorf("used %d bytes, %v", used, err)
	}
}

// connect dials a peer on loopback, which runs act and hangs up.
func connect(t *testing.T, self, peer SocketType, act func(*Conn)) *Conn {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var server sync.WaitGroup
	t.Cleanup(func() { l.Close(); server.Wait() })
	server.Go(func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			if c, err := Handshake(conn, peer, 1<<20); err == nil {
				act(c)
			}
		}
	})
	c, err := Dial(t.Context(), l.Addr().String(), self, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func echo(c *Conn) {
	for {
		if frames, err := c.Recv(); err != nil || c.Send(frames...) != nil {
			return
		}
	}
}

func TestCallCarriesEverySize(t *testing.T) {
	c := connect(t, Req, Router, echo)
	for _, size := range []int{0, 255, 256, 64 << 10, 64<<10 + 1, 1 << 20} {
		request := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		if reply, err := c.Call(t.Context(), request); err != nil || !bytes.Equal(reply, request) {
			t.Errorf("%d bytes came back as %d, %v", size, len(reply), err)
		}
	}
}

func TestCallEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c := connect(t, Req, Router, func(c *Conn) {
		for _, err := c.Recv(); err == nil; _, err = c.Recv() {
			cancel()
		}
	})
	if _, err := c.Call(ctx, []byte("hi")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if err := c.Send(nil); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a later Send gave %v", err)
	}
}

func TestSubSubscribesToEverything(t *testing.T) {
	if frames, err := connect(t, Sub, Pub, echo).Recv(); err != nil || fmt.Sprint(frames) != "[[1]]" {
		t.Errorf("the publisher got %v, %v", frames, err)
	}
}

func TestConcurrentSendsStayWhole(t *testing.T) {
	const senders = 16
	c := connect(t, Req, Router, func(c *Conn) {
		var all sync.WaitGroup
		defer all.Wait()
		for i := range byte(senders) {
			all.Go(func() { _ = c.Send([]byte{i}, bytes.Repeat([]byte{i}, 100<<10)) }) // the reader sees a failure
		}
	})
	for range senders {
		if frames, err := c.Recv(); err != nil || len(frames) != 2 || bytes.Count(frames[1], frames[0]) != 100<<10 {
			t.Fatalf("got %d frames, mixed or cut: %v", len(frames), err)
		}
	}
}

func FuzzHandshake(f *testing.F) {
	f.Add([]byte(hello(Req)))
	f.Add([]byte(hello(Sub)))
	f.Fuzz(func(t *testing.T, says []byte) {
		_, err := Handshake(&script{says: bytes.NewReader(says)}, Router, 0)
		if err == nil && !bytes.Contains(says, []byte("\x03REQ")) && !bytes.Contains(says, []byte("\x06DEALER")) {
			t.Fatal("a Router took a peer that is neither REQ nor DEALER")
		}
	})
}

func FuzzRecv(f *testing.F) {
	for _, m := range messages {
		f.Add(m.says)
	}
	f.Fuzz(func(t *testing.T, says string) {
		const limit = 2 * maxCommand
		c, heard := scripted(t, says, limit)
		for frames, err := c.Recv(); err == nil; frames, err = c.Recv() {
			heard.Reset()
			if size := len(slices.Concat(frames...)); size > limit || len(frames) > maxFrames || c.Send(frames...) != nil {
				t.Fatalf("%d bytes in %d frames", size, len(frames))
			}
			other, _ := scripted(t, heard.String(), limit)
			if again, err := other.Recv(); err != nil || !slices.EqualFunc(again, frames, bytes.Equal) {
				t.Fatalf("%q came back as %q, %v", frames, again, err)
			}
		}
	})
}
