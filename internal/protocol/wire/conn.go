package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
)

// ErrMalformed marks a peer that broke the protocol.
var ErrMalformed = errors.New("malformed frame")

// ErrSilent ends a connection on which nothing has come for too long.
var ErrSilent = fault.Stalled.New("look for a firewall or balancer that drops connections silently", "nothing heard for %s", Silence)

const malformedHint = "check that both ends are Saltgate, and that nothing between them changes the bytes"

// Encode returns f with its length, ready for Conn.Write.
func (f Frame) Encode() []byte {
	frame := pack.Append(make([]byte, lengthSize, f.likelySize()), f)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthSize))
	return frame
}

const lengthSize = 4

func (f Frame) likelySize() int {
	const fields = 48
	switch {
	case f.Call != nil:
		return fields + len(f.Call.Bridge) + len(f.Call.Body)
	case f.Answer != nil:
		return fields + len(f.Answer.Body)
	}
	return fields
}

// ReadFrame reads one frame.
func ReadFrame(r io.Reader) (Frame, error) { return readFrame(r, nil, pack.Decode[Frame]) }

// ReadFromShim is ReadFrame for a gateway. It calls begun once the frame has.
func ReadFromShim(r io.Reader, begun func()) (Frame, error) {
	return readFrame(r, begun, decodeFromShim)
}

var heartbeat = pack.Encode(Frame{Ping: &Ping{}})

// decodeFromShim skips what only a gateway sends, some of which decodes to many
// times its size.
func decodeFromShim(body []byte) (Frame, error) {
	if string(body) == string(heartbeat) { // most are, and decoding them is dear
		return Frame{Ping: &Ping{}}, nil
	}
	f, err := pack.Decode[struct {
		Hello *Hello  `msgpack:"hello"`
		Call  *Call   `msgpack:"call"`
		Fetch *Fetch  `msgpack:"fetch"`
		Taken *Taken  `msgpack:"taken"`
		Ping  *Ping   `msgpack:"ping"`
		Close *Reason `msgpack:"close"`
	}](body)
	return Frame{Hello: f.Hello, Call: f.Call, Fetch: f.Fetch, Taken: f.Taken, Ping: f.Ping, Close: f.Close}, err
}

func readFrame(r io.Reader, begun func(), decode func([]byte) (Frame, error)) (Frame, error) {
	var length [lengthSize]byte
	n, err := io.ReadAtLeast(r, length[:], 1)
	if err != nil {
		return Frame{}, err
	}
	if begun != nil {
		begun()
	}
	if _, err := io.ReadFull(r, length[n:]); errors.Is(err, io.EOF) {
		return Frame{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return Frame{}, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size > MaxFrame {
		return Frame{}, fault.New(malformedHint, "%w: %d bytes is above the limit of %d", ErrMalformed, size, MaxFrame)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return Frame{}, err
	}
	f, err := decode(body)
	if err != nil {
		return Frame{}, fault.New(malformedHint, "%w: %w", ErrMalformed, err)
	}
	return f, nil
}

// Conn carries frames, and closes itself when the peer falls silent or stops
// reading. Write and Close may be called concurrently; Read may not.
type Conn struct {
	stream  io.ReadWriter
	socket  io.Closer
	silence *time.Timer
	stall   *time.Timer
	cause   atomic.Pointer[error]
	writing sync.Mutex
}

// NewConn sends frames over stream. Closing socket must end it within a second or so.
func NewConn(stream io.ReadWriter, socket io.Closer) *Conn {
	c := &Conn{stream: stream, socket: socket}
	c.silence = time.AfterFunc(Silence, func() { c.fail(ErrSilent) })
	c.stall = time.AfterFunc(Silence, func() { c.fail(fmt.Errorf("the peer took no data for %s", Silence)) })
	c.stall.Stop()
	return c
}

// Read returns the next frame.
func (c *Conn) Read() (Frame, error) { return c.read(pack.Decode[Frame]) }

// ReadFromShim is Read for a gateway.
func (c *Conn) ReadFromShim() (Frame, error) { return c.read(decodeFromShim) }

func (c *Conn) read(decode func([]byte) (Frame, error)) (Frame, error) {
	f, err := readFrame(c.stream, nil, decode)
	if err != nil || c.cause.Load() != nil {
		return Frame{}, c.explain(err)
	}
	c.silence.Reset(Silence)
	return f, nil
}

// Hush lets the peer be silent for d longer than usual, until its next frame.
func (c *Conn) Hush(d time.Duration) { c.silence.Reset(d + Silence) }

// Send writes one frame.
func (c *Conn) Send(f Frame) error { return c.Write(f.Encode()) }

// Write writes one or more encoded frames.
func (c *Conn) Write(frames []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.stall.Reset(Silence)
	defer c.stall.Stop()
	if _, err := c.stream.Write(frames); err != nil {
		c.fail(err)
		return c.explain(err)
	}
	return nil
}

// Refuse tells the peer why, and closes. It takes at most two seconds, and
// reads meanwhile: closing on unread data would reset the connection and lose
// the reason. It may not be called while Read runs.
func (c *Conn) Refuse(why error) {
	defer time.AfterFunc(2*time.Second, func() { c.fail(why) }).Stop()
	if err := c.Send(Frame{Close: ReasonOf(why)}); err == nil {
		_, _ = io.CopyN(io.Discard, c.stream, MaxCalls*MaxFrame)
	}
	c.CloseFor(why)
}

// Release leaves the stream open, for others to use.
func (c *Conn) Release() { c.silence.Stop() }

// Close ends the connection, within a second if the peer is dead. No frame is read after it.
func (c *Conn) Close() { c.CloseFor(net.ErrClosed) }

// CloseFor is Close with the error that Read and Write then return.
func (c *Conn) CloseFor(cause error) {
	c.fail(cause)
	c.silence.Stop()
}

func (c *Conn) fail(cause error) {
	isFirst := c.cause.CompareAndSwap(nil, &cause)
	if isFirst {
		c.socket.Close()
	}
}

func (c *Conn) explain(err error) error {
	if cause := c.cause.Load(); cause != nil {
		return *cause
	}
	return Ended(err)
}

// Ended puts the end of a stream in words, and leaves any other error as it is.
func Ended(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the connection was closed")
	}
	return err
}
