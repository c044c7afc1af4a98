//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/task"
)

const (
	// farHost is where a minion finds what is at the line's other end, on the same ports.
	farHost = "127.0.0.2"

	// In the line's own network namespace, a packet to mirror comes back as one from it.
	lineEnd, mirror = "192.0.2.1", "192.0.2.2"
	// Servers there have ports below those that clients get.
	firstClientPort = 32768
	maxPackets      = 20_000 // under way in one direction

	threadsNamespace = "/proc/thread-self/ns/net"
)

// shape is what a line does to packets.
type shape struct {
	roundTrip time.Duration
	loss      float64
	bitRate   float64 // each way, with a queue of one round trip; 0 for no limit
}

// line is a long way for TCP. It holds back IP packets, so both ends' windows, slow start and repeats are real.
type line struct {
	*run
	tasks     *task.Group
	namespace *os.File
	device    *os.File
	shape     atomic.Pointer[shape]
	ports     int

	mu    sync.Mutex
	isCut bool
	conns []net.Conn
}

type packet struct {
	data []byte
	due  time.Time
}

// newLine needs root.
func (r *run) newLine(l *lab.Lab) (*line, error) {
	n := &line{run: r, tasks: task.NewGroup(r.ctx)}
	n.shape.Store(&shape{})
	if err := awayFromHome(n.setUp); err != nil {
		return nil, fmt.Errorf("make a network namespace with a TUN device, which needs root: %w", err)
	}
	ways := [2]chan packet{make(chan packet, maxPackets), make(chan packet, maxPackets)}
	n.tasks.Go(func(context.Context) { n.hold(ways) }, func(context.Context) { n.release(ways[0]) }, func(context.Context) { n.release(ways[1]) })
	l.Cleanup(func() {
		n.cut(true)
		n.device.Close()
		n.tasks.Stop()
		n.namespace.Close()
	})
	return n, nil
}

// awayFromHome runs do, which may change its thread's network namespace, and then changes that back. Ending the thread
// would kill the processes that it has started.
func awayFromHome(do func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(threadsNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	err = do()
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		return err // the thread stays locked, so nothing else runs there
	}
	runtime.UnlockOSThread()
	return err
}

func (n *line) setUp() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	n.namespace, err = os.Open(threadsNamespace)
	if err != nil {
		return err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	request, _ := unix.NewIfreq("line") // it fails only for a long name
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	n.device = os.NewFile(uintptr(fd), "line")
	script := fmt.Sprintf("ip address add %s/24 dev line && ip link set line txqueuelen %d up", lineEnd, maxPackets)
	return exec.CommandContext(n.ctx, "sh", "-c", script).Run()
}

func (n *line) inside(do func() error) error {
	return awayFromHome(func() error {
		if err := unix.Setns(int(n.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return do()
	})
}

// hold turns each packet round, and says when it is due. Swapping the addresses leaves the checksums right.
func (n *line) hold(ways [2]chan packet) {
	defer close(ways[0])
	defer close(ways[1])
	const mtu, ipHeader = 1500, 20
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // it only loses packets
	var free [2]time.Time                 // when each way has sent what it has
	for {
		data := make([]byte, mtu)
		size, err := n.device.Read(data)
		if err != nil {
			return
		}
		s, now := n.shape.Load(), time.Now()
		if size < 2*ipHeader || data[0]>>4 != 4 || random.Float64() < s.loss {
			continue
		}
		from := [4]byte(data[12:16])
		copy(data[12:16], data[16:20])
		copy(data[16:20], from[:])
		way := int(binary.BigEndian.Uint16(data[ipHeader:])) / firstClientPort
		if s.bitRate > 0 {
			queued := max(0, free[way].Sub(now))
			if queued > s.roundTrip {
				continue
			}
			now = now.Add(queued + time.Duration(float64(8*size)/s.bitRate*float64(time.Second)))
			free[way] = now
		}
		ways[way] <- packet{data[:size], now.Add(s.roundTrip / 2)}
	}
}

func (n *line) release(way chan packet) {
	for p := range way {
		time.Sleep(time.Until(p.due))
		_, _ = n.device.Write(p.data) // TCP sends it again
	}
}

// carry lets farHost serve a port of loopback, through the line.
func (n *line) carry(l *lab.Lab, port int) {
	n.ports++
	innerPort := 1000 + n.ports
	var inner net.Listener
	n.check(n.inside(func() (err error) {
		inner, err = new(net.ListenConfig).Listen(n.ctx, "tcp", fmt.Sprint(lineEnd, ":", innerPort))
		return err
	}))
	dial := func(address string) (net.Conn, error) { return new(net.Dialer).DialContext(n.ctx, "tcp", address) }
	serveOn(l, inner, func(near net.Conn) {
		if far, err := dial(fmt.Sprint("127.0.0.1:", port)); err == nil {
			n.join(near, far)
		}
	})
	n.serve(l, "tcp", fmt.Sprint(farHost, ":", port), func(near net.Conn) {
		var far net.Conn
		err := n.inside(func() (err error) {
			far, err = dial(fmt.Sprint(mirror, ":", innerPort))
			return err
		})
		if err == nil {
			n.join(near, far)
		}
	})
}

// join copies both ways until either ends.
func (n *line) join(a, b net.Conn) {
	hangUp := func() { _ = errors.Join(a.Close(), b.Close()) }
	defer hangUp()
	n.mu.Lock()
	isCut := n.isCut
	n.conns = append(n.conns, a)
	n.mu.Unlock()
	if isCut {
		return
	}
	var back sync.WaitGroup
	defer back.Wait()
	back.Go(func() {
		_, _ = io.Copy(a, b)
		hangUp()
	})
	_, _ = io.Copy(b, a)
	hangUp()
}

// cut ends every connection, and lets none be made until it is undone.
func (n *line) cut(isCut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isCut = isCut
	for _, conn := range n.conns {
		conn.Close()
	}
	n.conns = nil
}
