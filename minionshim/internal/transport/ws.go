package transport

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/saltgate/saltgate/internal/salt"
)

const maxUpgrade = 8 << 10

// wsConn has one value in each binary message.
type wsConn struct {
	ctx  context.Context
	ws   *websocket.Conn
	conn net.Conn
}

func acceptWS(ctx context.Context, conn peeked, limit int) (*wsConn, error) {
	defer time.AfterFunc(greetTimeout, func() { conn.Close() }).Stop()
	// The reader holds nothing back, as a client waits for the upgrade.
	req, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, maxUpgrade)))
	if err != nil {
		return nil, err
	}
	if req.Header.Get("Origin") != "" {
		return nil, errors.New("the peer is a web page")
	}
	ws, err := websocket.Accept(&upgrade{conn, http.Header{}}, req, nil)
	if err != nil {
		return nil, err
	}
	ws.SetReadLimit(int64(limit))
	return &wsConn{ctx, ws, conn}, nil
}

// upgrade is as much of an HTTP server as the library needs.
type upgrade struct {
	net.Conn
	header http.Header
}

func (u *upgrade) Header() http.Header { return u.header }

// WriteHeader leaves a failure to the next read.
func (u *upgrade) WriteHeader(status int) {
	w := bufio.NewWriter(u.Conn)
	fmt.Fprintf(w, "HTTP/1.1 %d %s\r\n", status, http.StatusText(status))
	_ = u.header.Write(w)
	fmt.Fprint(w, "\r\n")
	w.Flush()
}

func (u *upgrade) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return u.Conn, bufio.NewReadWriter(bufio.NewReader(u.Conn), bufio.NewWriter(u.Conn)), nil
}

func (*wsConn) Concurrency() int { return 1 }

func (c *wsConn) Next() (Request, error) {
	_, body, err := c.ws.Read(c.ctx)
	if err != nil {
		_ = c.ws.CloseNow()
	}
	if websocket.CloseStatus(err) != -1 {
		err = io.EOF
	}
	return Request{body, func(reply []byte) {
		if reply == nil || c.write(reply) != nil {
			c.conn.Close()
		}
	}}, err
}

func (c *wsConn) write(message []byte) error {
	ctx, cancel := context.WithTimeout(c.ctx, writeTimeout) // its end closes the connection
	defer cancel()
	return c.ws.Write(ctx, websocket.MessageBinary, message)
}

func (c *wsConn) Listen(subscribed func()) error {
	subscribed()
	for {
		if _, err := c.Next(); err != nil {
			return err
		}
	}
}

func (c *wsConn) Send(job []byte) error { return c.write(salt.Str(job)) }
