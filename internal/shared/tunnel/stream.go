package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"
)

// goodbyeTime bounds the closing handshake, which a dead peer never ends.
const goodbyeTime = time.Second

// stream is the bytes of a WebSocket's binary messages. Its addresses and deadlines are those of the socket.
//
// The library's NetConn does the same, but watches a context for each read and write, which is dear.
type stream struct {
	net.Conn
	ws      *websocket.Conn
	message io.Reader // that is being read, or nil
}

func newStream(ws *websocket.Conn, socket net.Conn) *stream {
	ws.SetReadLimit(-1) // no message is held whole
	return &stream{Conn: socket, ws: ws}
}

func (s *stream) Read(b []byte) (n int, err error) {
	for n == 0 && err == nil && len(b) > 0 {
		if s.message == nil {
			err = s.nextMessage()
			continue
		}
		n, err = s.message.Read(b)
		if errors.Is(err, io.EOF) { // if the connection has ended, the next message says so
			s.message, err = nil, nil
		}
	}
	return n, err
}

func (s *stream) nextMessage() error {
	kind, message, err := s.ws.Reader(context.Background())
	switch status := websocket.CloseStatus(err); {
	case status == websocket.StatusNormalClosure, status == websocket.StatusGoingAway:
		return io.EOF
	case err != nil:
		return err
	case kind != websocket.MessageBinary:
		return errors.New("WebSocket: a message is text")
	}
	s.message = message
	return nil
}

func (s *stream) Write(b []byte) (int, error) {
	if err := s.ws.Write(context.Background(), websocket.MessageBinary, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// Close sends the WebSocket's Close, as a balancer logs an error for a connection that ends without one.
func (s *stream) Close() error {
	defer time.AfterFunc(goodbyeTime, func() { s.Conn.Close() }).Stop()
	return s.ws.Close(websocket.StatusNormalClosure, "")
}
