package tunnel

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"
)

// goodbyeTime bounds the closing handshake, which a dead peer never ends.
const goodbyeTime = time.Second

// stream is the bytes of a WebSocket's binary messages. It ends with the WebSocket's Close, as a balancer
// logs an error for a connection that ends without one.
type stream struct {
	net.Conn
	socket io.Closer
}

func newStream(ws *websocket.Conn, socket io.Closer) stream {
	return stream{websocket.NetConn(context.Background(), ws, websocket.MessageBinary), socket}
}

func (s stream) Close() error {
	defer time.AfterFunc(goodbyeTime, func() { s.socket.Close() }).Stop()
	return s.Conn.Close()
}
