package wire_test

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

var ping = wire.Frame{Ping: &wire.Ping{}}

// onPipe runs test, under a fake clock, with a connection and its peer's socket.
func onPipe(t *testing.T, test func(t *testing.T, c *wire.Conn, peer net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		c := wire.NewConn(near, near)
		defer far.Close()
		defer c.Close()
		test(t, c, far)
	})
}

func TestHeartbeatsKeepAConnectionAndSilenceEndsIt(t *testing.T) {
	onPipe(t, func(t *testing.T, c *wire.Conn, peer net.Conn) {
		for range 10 {
			time.AfterFunc(wire.Heartbeat, func() { _, _ = peer.Write(ping.Encode()) })
			_, err := c.Read()
			check(t, err)
		}
		last := time.Now()
		// Part of a frame is no sign of life.
		time.AfterFunc(wire.Silence/2, func() { _, _ = peer.Write(ping.Encode()[:5]) })
		if _, err := c.Read(); time.Since(last) != wire.Silence || fault.Hint(err) == "" || !strings.Contains(err.Error(), "nothing heard") {
			t.Errorf("after %s: %v", time.Since(last), err)
		}
	})
}

func TestAPeerThatTalksButDoesNotReadIsDropped(t *testing.T) {
	onPipe(t, func(t *testing.T, c *wire.Conn, peer net.Conn) {
		time.AfterFunc(wire.Heartbeat, func() { _, _ = peer.Write(ping.Encode()) })
		go func() { _, _ = c.Read() }()
		start := time.Now()
		if err := c.Send(ping); time.Since(start) != wire.Silence || err == nil || !strings.Contains(err.Error(), "took no data") {
			t.Errorf("after %s: %v", time.Since(start), err)
		}
	})
}

func TestConcurrentFramesDoNotMix(t *testing.T) {
	onPipe(t, func(t *testing.T, c *wire.Conn, peer net.Conn) {
		const senders = 8
		for id := range uint64(senders) {
			go func() { _ = c.Send(wire.Frame{Answer: &wire.Answer{ID: id, Body: make([]byte, 60<<10)}}) }()
		}
		seen := map[uint64]bool{}
		for range senders {
			f, err := wire.ReadFrame(peer)
			check(t, err)
			seen[f.Answer.ID] = true
		}
		if len(seen) != senders {
			t.Errorf("got frames %v", seen)
		}
	})
}

func TestRefuseGivesTheReasonAndDoesNotLinger(t *testing.T) {
	for _, peerReads := range []bool{true, false} {
		onPipe(t, func(t *testing.T, c *wire.Conn, peer net.Conn) {
			start, took := time.Now(), make(chan time.Duration)
			go func() { c.Refuse(fault.New("enrol again", "revoked")); took <- time.Since(start) }()
			if peerReads {
				f, err := wire.ReadFrame(peer)
				check(t, err)
				if err := f.Close.Err(); err.Error() != "revoked" || fault.Hint(err) != "enrol again" {
					t.Errorf("the peer got %+v", f.Close)
				}
			}
			if took := <-took; took > 2*time.Second {
				t.Errorf("it took %s", took)
			}
			if _, err := peer.Write(ping.Encode()); err == nil {
				t.Error("the connection is still open")
			}
		})
	}
}

func TestTheFirstCauseOfAnEndIsKept(t *testing.T) {
	onPipe(t, func(t *testing.T, c *wire.Conn, _ net.Conn) {
		time.AfterFunc(time.Second, func() { c.CloseFor(io.ErrNoProgress); c.Close() })
		_, err := c.Read()
		if sent := c.Send(ping); !errors.Is(err, io.ErrNoProgress) || !errors.Is(sent, io.ErrNoProgress) {
			t.Errorf("Read gave %v, and Send %v", err, sent)
		}
	})
}
