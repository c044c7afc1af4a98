// Package link is the socket through which the master's modules reach the bridge. It lies in a directory that only the
// master's user can enter. Each connection carries one request.
//
// A Server's Run owns the socket and its connections. saltext/fleet/_saltgate.py is the other end.
package link

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
)

const (
	maxConnections = 2048
	// patience bounds a wait for the module.
	patience = 30 * time.Second
	maxServe = 10 * time.Minute
	maxHold  = 24 * time.Hour
)

// Reply sends a part of the answer.
type Reply func(Answer) error

// Handler serves one kind of request.
type Handler func(context.Context, Request, Reply) error

// Server serves one master. Its exported fields are set before Run.
type Server struct {
	SockDir     func() string
	AwaitMaster func(context.Context) error // returns once this bridge, and no other, serves the master
	Handlers    map[string]Handler          // by Request.Op
	Tally       *tally.Tally

	holds atomic.Int64
}

// Holds returns how many calls of salt-api are under way.
func (s *Server) Holds() int { return int(s.holds.Load()) }

func (s *Server) path() string { return filepath.Join(s.SockDir(), "saltgate", "bridge.ipc") }

// Run serves until ctx ends. It makes the socket again whenever that is gone.
func (s *Server) Run(ctx context.Context) {
	var serving sync.WaitGroup
	defer serving.Wait()
	retry.Every(ctx, 250*time.Millisecond, func() {
		if err := s.AwaitMaster(ctx); err != nil {
			return
		}
		if _, err := os.Stat(s.SockDir()); err != nil { // the master makes that
			return
		}
		path := s.path()
		listener, socket, err := masterfs.Listen(ctx, path)
		if err != nil {
			s.Tally.NoteError(ctx, "the master's modules cannot reach the bridge", fault.WithHint(err, "check the master's sock_dir"))
			retry.Sleep(ctx, 10*time.Second)
			return
		}
		serving.Go(func() { s.accept(ctx, netutil.LimitListener(listener, maxConnections), &serving) })
		isInPlace := func() bool {
			now, err := os.Lstat(s.path())
			return err == nil && os.SameFile(now, socket)
		}
		retry.Until(ctx, 250*time.Millisecond, func() bool { return !isInPlace() })
		listener.Close()
		if isInPlace() {
			_ = masterfs.Remove(path) // a module that finds it is refused just as quickly
		}
	})
}

func (s *Server) accept(ctx context.Context, listener net.Listener, serving *sync.WaitGroup) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.Tally.NoteError(ctx, "the master's modules cannot reach the bridge", err)
			retry.Sleep(ctx, time.Second)
			continue
		}
		serving.Go(func() { s.serve(ctx, conn) })
	}
}

func (s *Server) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	out := bufio.NewWriterSize(conn, 64<<10)
	write := func(a Answer) error {
		_ = conn.SetWriteDeadline(time.Now().Add(patience)) // the write fails too
		_, err := out.Write(Frame(a))
		return err
	}
	reply := func(part Answer) error {
		part.More = true
		return write(part)
	}
	var last Answer
	if err := s.answer(ctx, conn, reply); err != nil {
		last.Error = err.Error()
		if hint := fault.Hint(err); hint != "" {
			last.Error += "; " + hint
		}
	}
	if err := write(last); err == nil {
		_ = out.Flush() // the module has gone
	}
}

func (s *Server) answer(ctx context.Context, conn net.Conn, reply Reply) error {
	_ = conn.SetReadDeadline(time.Now().Add(patience)) // the read fails too
	r, err := ReadRequest(conn)
	handle := s.Handlers[r.Op]
	if err == nil && r.Op == "hold" {
		s.hold(conn)
		return nil
	}
	if err == nil && handle == nil {
		err = fmt.Errorf("%.32q is no request that this bridge knows; %w", r.Op, ErrVersion)
	}
	if err != nil {
		s.Tally.NoteError(ctx, "a module's request is refused", err)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, maxServe)
	defer cancel()
	return handle(ctx, r, reply)
}

// hold counts a call of salt-api until that hangs up.
func (s *Server) hold(conn net.Conn) {
	s.holds.Add(1)
	defer s.holds.Add(-1)
	_ = conn.SetReadDeadline(time.Now().Add(maxHold))
	_, _ = io.CopyN(io.Discard, conn, 1)
}
