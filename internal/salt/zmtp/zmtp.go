// Package zmtp is the part of ZeroMQ's wire protocol (ZMTP 3.1, RFC 37) that
// Salt uses: the NULL mechanism on one TCP connection.
//
// github.com/go-zeromq/zmq4 does not serve here: it allocates whatever frame
// size a peer declares, and hides the connections that a PUB socket has, so a
// sender cannot tell whether anybody got a job.
package zmtp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// SocketType is ZeroMQ's name for the role of one end.
type SocketType string

// The socket types that Salt uses.
const (
	Req    SocketType = "REQ"
	Router SocketType = "ROUTER"
	Sub    SocketType = "SUB"
	Pub    SocketType = "PUB"
)

var peers = map[SocketType][]string{
	Req:    {"ROUTER", "REP"},
	Router: {"REQ", "DEALER"},
	Sub:    {"PUB", "XPUB"},
	Pub:    {"SUB", "XSUB"},
}

const (
	flagMore    = 1
	flagLong    = 2
	flagCommand = 4

	maxCommand = 4096
	maxFrames  = 8

	handshakeTimeout = 10 * time.Second
	writeTimeout     = 30 * time.Second
)

// Conn is one connection. Send may be called concurrently; Recv may not.
type Conn struct {
	conn  net.Conn
	r     *bufio.Reader
	limit int

	writing sync.Mutex
}

// ErrTooLarge marks a message that was not read for its size.
var ErrTooLarge = errors.New("above the limit")

// Dial connects to addr as a socket of type self. Recv refuses messages larger
// than limit. A Sub is subscribed to everything.
func Dial(ctx context.Context, addr string, self SocketType, limit int) (*Conn, error) {
	dialer := net.Dialer{Timeout: handshakeTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	c, err := Handshake(conn, self, limit)
	if err == nil && self == Sub {
		err = c.Send([]byte{1})
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

// Handshake greets the peer on conn. The caller closes conn on an error.
func Handshake(conn net.Conn, self SocketType, limit int) (*Conn, error) {
	c := &Conn{conn: conn, r: bufio.NewReader(conn), limit: limit}
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return nil, err
	}
	if err := c.greet(); err != nil {
		return nil, err
	}
	ready := binary.BigEndian.AppendUint32([]byte("\x0bSocket-Type"), uint32(len(self)))
	if err := c.command("READY", append(ready, self...)); err != nil {
		return nil, err
	}
	flags, body, err := c.readFrame(maxCommand)
	if err != nil {
		return nil, err
	}
	name, properties := splitShort(body)
	if flags&flagCommand == 0 || name != "READY" {
		return nil, errors.New("ZeroMQ peer did not send READY")
	}
	if peer := socketType(properties); !slices.Contains(peers[self], peer) {
		return nil, fmt.Errorf("ZeroMQ peer is a %.16q socket, not %s: the request and job ports may be swapped", peer, peers[self][0])
	}
	return c, conn.SetDeadline(time.Time{})
}

func (c *Conn) greet() error {
	greeting := [64]byte{0: 0xff, 9: 0x7f, 10: 3, 11: 1, 12: 'N', 'U', 'L', 'L'}
	if _, err := c.conn.Write(greeting[:]); err != nil {
		return err
	}
	first, err := c.r.Peek(1)
	if err != nil {
		return err
	}
	if first[0] != 0xff {
		return errors.New("peer does not speak ZeroMQ: set `transport: zeromq` in its Salt configuration")
	}
	var got [64]byte
	if _, err := io.ReadFull(c.r, got[:]); err != nil {
		return err
	}
	if got[9]&1 == 0 || got[10] < 3 || !bytes.Equal(got[12:32], greeting[12:32]) {
		return errors.New("peer does not speak ZMTP 3 with the NULL mechanism")
	}
	return nil
}

// splitShort cuts a name with a one-byte length off b.
func splitShort(b []byte) (name string, rest []byte) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return "", nil
	}
	n := 1 + int(b[0])
	return string(b[1:n]), b[n:]
}

func socketType(properties []byte) string {
	for len(properties) > 0 {
		name, rest := splitShort(properties)
		if len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
			break
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		if name == "Socket-Type" {
			return string(rest[4:end])
		}
		properties = rest[end:]
	}
	return ""
}

// SetLimit changes the size limit of the messages that Recv reads next. It may
// not be called while Recv runs.
func (c *Conn) SetLimit(limit int) { c.limit = limit }

// Recv returns the frames of the next message, and answers heartbeats while it
// waits. A subscription comes as one frame in ZMTP 3.0's form: 1 and the topic
// to subscribe, 0 and the topic to cancel.
func (c *Conn) Recv() ([][]byte, error) {
	var frames [][]byte
	for left := c.limit; len(frames) < maxFrames; {
		flags, body, err := c.readFrame(left)
		if err != nil {
			return nil, err
		}
		if flags&flagCommand == 0 {
			frames, left = append(frames, body), left-len(body)
			if flags&flagMore == 0 {
				return frames, nil
			}
			continue
		}
		switch name, data := splitShort(body); name {
		case "PING":
			if err := c.command("PONG", data[min(2, len(data)):]); err != nil {
				return nil, err
			}
		case "SUBSCRIBE":
			return [][]byte{append([]byte{1}, data...)}, nil
		case "CANCEL":
			return [][]byte{append([]byte{0}, data...)}, nil
		}
	}
	return nil, fmt.Errorf("ZeroMQ message has more than %d frames", maxFrames)
}

func (c *Conn) readFrame(limit int) (flags byte, body []byte, err error) {
	flags, err = c.r.ReadByte()
	if err != nil {
		return 0, nil, err
	}
	var length [8]byte
	width := 1
	if flags&flagLong != 0 {
		width = 8
	}
	if _, err := io.ReadFull(c.r, length[8-width:]); err != nil {
		return 0, nil, err
	}
	if flags&flagCommand != 0 {
		limit = maxCommand
	}
	size := binary.BigEndian.Uint64(length[:])
	if size > uint64(limit) {
		return 0, nil, fmt.Errorf("ZeroMQ frame of %d bytes is %w of %d", size, ErrTooLarge, limit)
	}
	// Memory follows the bytes that arrive, not the size that was declared.
	body = []byte{}
	for have := 0; have < int(size); have = len(body) {
		step := min(int(size)-have, max(7*have, 64<<10))
		body = slices.Grow(body, step)[:have+step]
		if _, err := io.ReadFull(c.r, body[have:]); err != nil {
			return 0, nil, err
		}
	}
	return flags, body, nil
}

// Send writes one message. After an error the connection is of no more use.
func (c *Conn) Send(frames ...[]byte) error { return c.write(0, frames) }

func (c *Conn) command(name string, data []byte) error {
	return c.write(flagCommand, [][]byte{slices.Concat([]byte{byte(len(name))}, []byte(name), data)})
}

func (c *Conn) write(kind byte, frames [][]byte) error {
	var out net.Buffers
	for i, frame := range frames {
		flags := kind
		if i < len(frames)-1 {
			flags |= flagMore
		}
		if len(frame) < 256 {
			out = append(out, append([]byte{flags, byte(len(frame))}, frame...))
		} else {
			out = append(out, binary.BigEndian.AppendUint64([]byte{flags | flagLong}, uint64(len(frame))), frame)
		}
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	_, err := out.WriteTo(c.conn)
	return err
}

// Call sends a request on a Req and waits for its reply. If ctx ends first,
// the connection is closed.
func (c *Conn) Call(ctx context.Context, request []byte) ([]byte, error) {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	var frames [][]byte
	err := c.Send(nil, request)
	if err == nil {
		frames, err = c.Recv()
	}
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	return frames[len(frames)-1], nil
}

// Close ends the connection and any Recv or Send on it.
func (c *Conn) Close() error { return c.conn.Close() }
