package link

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
)

func start(t *testing.T, dir string) *Server {
	echo := func(_ context.Context, r Request, reply Reply) error { return reply(Answer{Data: r.Data}) }
	s := &Server{
		SockDir: func() string { return dir }, AwaitMaster: func(ctx context.Context) error { return ctx.Err() },
		Handlers: map[string]Handler{"echo": echo}, Tally: tally.New(slog.New(slog.DiscardHandler)),
	}
	tasks := task.NewGroup(t.Context())
	tasks.Go(s.Run)
	t.Cleanup(tasks.Stop)
	return s
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	retry.Until(ctx, 5*time.Millisecond, done)
	if ctx.Err() != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func send(t *testing.T, s *Server, request []byte) (conn *net.UnixConn) {
	t.Helper()
	await(t, "it listens", func() bool {
		var err error
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: s.path()})
		return err == nil
	})
	t.Cleanup(func() { conn.Close() })
	if _, err := conn.Write(request); err != nil {
		t.Fatal(err)
	}
	return conn
}

func firstAnswer(t *testing.T, s *Server, request []byte) Answer {
	t.Helper()
	conn := send(t, s, request)
	_ = conn.CloseWrite() // the read below fails too
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		t.Fatal(err)
	}
	body, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
	answer, err := pack.Decode[Answer](body)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func TestBadInputGetsAClearError(t *testing.T) {
	s := start(t, t.TempDir())
	for want, request := range map[string][]byte{
		"starts with its length":     {0},
		"above the limit of 128 MiB": []byte("GET / HTTP/1.1\r\n"),
		"ends after 1 of 9 bytes":    {0, 0, 0, 9, 0x80},
		"is malformed":               {0, 0, 0, 1, 0xc1},
		"saltgate master setup":      Frame(Request{Version: version + 1, Op: "echo"}),
		`"shout" is no request`:      Frame(Request{Version: version, Op: "shout"}),
	} {
		if got := firstAnswer(t, s, request); !strings.Contains(got.Error, want) {
			t.Errorf("got %+v, want an error with %q", got, want)
		}
	}
	if got := firstAnswer(t, s, Frame(Request{Version: version, Op: "echo", Data: []byte{7}})); string(got.Data) != "\x07" || !got.More {
		t.Errorf("after those it answers %+v", got)
	}
}

func TestOthersAreKeptOutAndTheSocketComesBack(t *testing.T) {
	dir := t.TempDir()
	own := filepath.Join(dir, "saltgate")
	if err := os.Mkdir(own, 0o755); err != nil {
		t.Fatal(err)
	}
	s := start(t, dir)
	for range 2 {
		firstAnswer(t, s, Frame(Request{Version: version, Op: "echo"}))
		if info, err := os.Stat(own); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("its directory is %v, %v", info.Mode(), err)
		}
		if err := os.RemoveAll(own); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAHoldLastsAsLongAsItsConnection(t *testing.T) {
	s := start(t, t.TempDir())
	conn := send(t, s, Frame(Request{Version: version, Op: "hold"}))
	await(t, "it counts", func() bool { return s.Holds() == 1 })
	conn.Close()
	await(t, "it has ended", func() bool { return s.Holds() == 0 })
}
