package wspoll

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"
)

// Stream is the server's end of a WebSocket, as the bytes of its binary messages.
// A Read that fails with a timeout may be repeated. Write may be called beside Read.
type Stream struct {
	net.Conn

	head    [ws.MaxHeaderSize]byte
	have    int // of head
	frame   ws.Header
	done    int64 // of the frame's payload
	open    bool  // frame has been parsed, and not yet read to its end
	state   ws.State
	control []byte

	hasSaidGoodbye atomic.Bool
}

// Accept upgrades a request that offers protocol, or answers why not and closes.
func Accept(w http.ResponseWriter, r *http.Request, protocol string) (*Stream, error) {
	conn, buffers, _, err := ws.HTTPUpgrader{Protocol: func(offered string) bool { return offered == protocol }}.Upgrade(r, w)
	if err == nil && buffers.Reader.Buffered() > 0 {
		err = errors.New("the peer did not wait for the upgrade")
	}
	if err != nil && conn != nil {
		conn.Close()
	}
	return NewStream(conn), err
}

// NewStream takes over a connection that has been upgraded.
func NewStream(conn net.Conn) *Stream { return &Stream{Conn: conn, state: ws.StateServerSide} }

func (s *Stream) Read(b []byte) (n int, err error) {
	for n == 0 && err == nil && len(b) > 0 {
		switch {
		case !s.open:
			err = s.readHead()
		case s.frame.OpCode.IsControl():
			err = s.readControl()
		default:
			n, err = s.readPayload(b)
		}
	}
	return n, err
}

// headSize is the size of a client's header that starts with these bytes.
func headSize(start []byte) int {
	const least = 6 // with the mask
	if len(start) < 2 {
		return least
	}
	switch start[1] & 0x7f {
	case 126:
		return least + 2
	case 127:
		return least + 8
	}
	return least
}

func (s *Stream) readHead() (err error) {
	for s.have < headSize(s.head[:s.have]) {
		n, err := s.Conn.Read(s.head[s.have:headSize(s.head[:s.have])])
		s.have += n
		if err != nil {
			return err
		}
	}
	s.frame, err = ws.ReadHeader(bytes.NewReader(s.head[:s.have]))
	if err == nil {
		err = ws.CheckHeader(s.frame, s.state)
	}
	switch {
	case err != nil:
		return fmt.Errorf("WebSocket: %w", err)
	case s.frame.OpCode == ws.OpText:
		return errors.New("WebSocket: a message is text")
	case s.frame.OpCode == ws.OpClose:
		s.SayGoodbye()
		return io.EOF
	case s.frame.OpCode.IsControl():
		s.control = make([]byte, s.frame.Length)
	case s.frame.Fin:
		s.state = s.state.Clear(ws.StateFragmented)
	default:
		s.state = s.state.Set(ws.StateFragmented)
	}
	s.have, s.done, s.open = 0, 0, true
	return nil
}

func (s *Stream) readPayload(b []byte) (n int, err error) {
	if left := s.frame.Length - s.done; left > 0 {
		n, err = s.Conn.Read(b[:min(int64(len(b)), left)])
		ws.Cipher(b[:n], s.frame.Mask, int(s.done%4))
	}
	s.done += int64(n)
	s.open = s.done < s.frame.Length
	return n, err
}

func (s *Stream) readControl() error {
	if _, err := s.readPayload(s.control[s.done:]); err != nil || s.open || s.frame.OpCode != ws.OpPing {
		return err
	}
	return s.send(ws.OpPong, s.control)
}

var scratch = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Write sends b as one message, in one write.
func (s *Stream) Write(b []byte) (int, error) {
	if err := s.send(ws.OpBinary, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// SayGoodbye sends the WebSocket's Close, once. A balancer logs an error for a connection that ends without one.
func (s *Stream) SayGoodbye() {
	isFirst := s.hasSaidGoodbye.CompareAndSwap(false, true)
	if !isFirst {
		return
	}
	// A peer that takes nothing has no use for it.
	_ = s.SetWriteDeadline(time.Now().Add(goodbyeTime))
	_ = s.send(ws.OpClose, ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))
}

const goodbyeTime = time.Second

func (s *Stream) send(op ws.OpCode, payload []byte) error {
	if op != ws.OpClose && s.hasSaidGoodbye.Load() {
		return net.ErrClosed
	}
	buffer := scratch.Get().(*bytes.Buffer) //nolint:errcheck // the pool holds nothing else
	defer scratch.Put(buffer)
	buffer.Reset()
	err := ws.WriteFrame(buffer, ws.NewFrame(op, true, payload))
	if err == nil {
		_, err = s.Conn.Write(buffer.Bytes())
	}
	return err
}
