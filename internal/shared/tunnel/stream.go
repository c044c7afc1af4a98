package tunnel

import (
	"context"
	"net"

	"github.com/coder/websocket"
)

// Stream returns the bytes of ws's binary messages as a connection.
func Stream(ws *websocket.Conn) net.Conn {
	return stream{websocket.NetConn(context.Background(), ws, websocket.MessageBinary), ws}
}

type stream struct {
	net.Conn
	ws *websocket.Conn
}

// Close skips the closing handshake, which a dead peer would make us wait for.
func (s stream) Close() error {
	err := s.ws.CloseNow()
	s.Conn.Close()
	return err
}
