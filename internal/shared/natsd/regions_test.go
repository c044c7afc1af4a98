package natsd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// farLink relays to addr with a round trip of 150 ms, at 10 Mbit/s each way.
func farLink(t *testing.T, to net.Addr) net.Addr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	context.AfterFunc(t.Context(), func() { listener.Close() })
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to.String())
			if err != nil {
				near.Close()
				return
			}
			running.Go(func() { carry(t.Context(), near, far) })
			running.Go(func() { carry(t.Context(), far, near) })
		}
	})
	return listener.Addr()
}

func carry(ctx context.Context, from, to net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	defer context.AfterFunc(ctx, func() { from.Close() })()
	underWay := make(chan packet, 64)
	var arriving sync.WaitGroup
	defer arriving.Wait()
	defer close(underWay)
	arriving.Go(func() {
		defer to.Close()
		for p := range underWay {
			retry.Sleep(ctx, time.Until(p.due))
			_, _ = to.Write(p.data) // the other direction ends it
		}
	})
	for speed := rate.NewLimiter(10e6/8, 16<<10); ; {
		data := make([]byte, 16<<10)
		n, err := from.Read(data)
		if err != nil || speed.WaitN(ctx, n) != nil {
			return
		}
		underWay <- packet{data[:n], time.Now().Add(75 * time.Millisecond)}
	}
}

func TestAFarBridgeReadsLargeMessagesWithoutStartingAgain(t *testing.T) {
	t.Parallel()
	ca := testca.New(t)
	addr := startEmbedded(t, embeddedConfig(t, ca)).Addr()
	check(t, connect(t, ca.Issue(t, caName), addr).CreateFleetStreams(t.Context(), "a", 0, roomy))
	near, far := connect(t, ca.Issue(t, bridgeName), addr), connect(t, ca.Issue(t, bridgeName), farLink(t, addr))
	const count = 48
	for i := range count {
		size := []int{1000 << 10, 100, 100 << 10, 200 << 10, 0, 10 << 10}[i%6]
		check(t, near.Store(t.Context(), bus.Facts("a", fmt.Sprint(i), message.Mine), bytes.Repeat([]byte{'x'}, size)))
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	read, wasLive := 0, false
	far.Tail(ctx, bus.Reader{Stream: bus.FactsStream.Of("a"), Filter: bus.AllFacts("a"), Each: func(bus.Stored) { read++ }, Live: func(live bool) {
		wasLive = live
		cancel()
	}})
	if read != count || !wasLive {
		t.Errorf("it read %d of %d, and caught up: %t", read, count, wasLive)
	}
}

func TestAReadersConsumerIsOnItsOwnNode(t *testing.T) {
	t.Parallel()
	ca := testca.New(t)
	nodes := startCluster(t, ca)
	own := connect(t, ca.Issue(t, caName), nodes[1].Addr())
	eventually(t, func() error { return own.CreateStreams(t.Context(), 0) })
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	const count = 6
	for range count {
		readers.Go(func() { own.Tail(t.Context(), bus.Reader{Stream: bus.RosterStream, Filter: bus.Roster(bus.Any)}) })
	}
	eventually(t, func() error { return hasConsumers(nodes[1], count) })
}

func hasConsumers(node *server.Server, count int) error {
	info, err := node.Jsz(nil)
	if err != nil {
		return err
	}
	if info.Consumers != count {
		return fmt.Errorf("its node has %d consumers", info.Consumers)
	}
	return nil
}

// farReader is a reader on a node that has no copy of its stream.
type farReader struct {
	t      *testing.T
	writer *bus.Conn
	node   *server.Server
	read   chan string // has no room, so the reader waits until the test takes each message
}

func startFarReader(t *testing.T) *farReader {
	ca := testca.New(t)
	nodes := startCluster(t, ca)
	r := &farReader{t: t, writer: connect(t, ca.Issue(t, caName), nodes[0].Addr()), read: make(chan string)}
	r.setReplicas(1)
	eventually(t, func() error {
		holder := slices.IndexFunc(nodes, func(s *server.Server) bool {
			return s.JetStreamIsStreamLeader(accounts.Main(), string(bus.PrivateStream))
		})
		if holder < 0 {
			return errors.New("no node has the stream")
		}
		r.node = nodes[(holder+1)%len(nodes)]
		return nil
	})
	conn := connect(t, ca.Issue(t, caName), r.node.Addr())
	var reading sync.WaitGroup
	t.Cleanup(reading.Wait)
	reading.Go(func() {
		conn.Tail(t.Context(), bus.Reader{Stream: bus.PrivateStream, Filter: "sg.ca.>", Each: func(m bus.Stored) {
			select {
			case r.read <- string(m.Data):
			case <-t.Context().Done():
			}
		}})
	})
	return r
}

func (r *farReader) setReplicas(n int) {
	eventually(r.t, func() error { return r.writer.CreateStreams(r.t.Context(), n) })
}

func (r *farReader) store(text string) {
	check(r.t, r.writer.Store(r.t.Context(), "sg.ca."+text, []byte(text)))
}

func (r *farReader) expect(text string) {
	r.t.Helper()
	select {
	case read := <-r.read:
		if read != text {
			r.t.Fatalf("it read %q in place of %q", read, text)
		}
	case <-time.After(patience):
		r.t.Fatalf("it did not read %q", text)
	}
}

func TestAFarReaderMovesToItsOwnNodeAndMissesNothing(t *testing.T) {
	t.Parallel()
	r := startFarReader(t)
	r.store("0")
	r.expect("0")
	r.setReplicas(3)
	r.store("1")
	next := 1
	passOn := func() { // one message is always under way
		r.store(strconv.Itoa(next + 1))
		r.expect(strconv.Itoa(next))
		next++
	}
	eventually(t, func() error {
		passOn()
		return hasConsumers(r.node, 1)
	})
	for range 10 {
		passOn()
	}
}
