// Package compat opens what earlier releases stored, and replays what they sent. Each
// directory of testdata is one release's, and never changes. Its keys guard nothing.
package compat

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// lasting keeps a fixture's certificates good for most of its intermediate's ten years.
var lasting = []string{"--cert-lifetime", "3400d", "--key-rotation", "3400d"}

// story is what happened before a fixture was taken.
type story struct {
	Token    string // that nobody has used
	Returned string // the jid of a job that web1 ran
	Unsent   string // and of one whose return is in its outbox
}

func load[V any](l *lab.Lab, path string) V {
	l.Helper()
	text, err := os.ReadFile(path)
	l.Check(err)
	return lab.Decode[V](l, string(text))
}

// copyTree leaves out sockets and locks, and gives the modes that git loses.
func copyTree(l *lab.Lab, from, to string) {
	l.Helper()
	l.Check(filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || filepath.Ext(path) == ".lock" {
			return err
		}
		text, err := os.ReadFile(path) //nolint:gosec // the tree is the test's own
		l.Write(to+path[len(from):], string(text))
		return err
	}))
}

func credential(l *lab.Lab, dir string) *identity.Credential {
	l.Helper()
	cred, err := identity.Load(l.Path(dir))
	l.Check(err)
	return cred
}

func natsAs(ctx context.Context, l *lab.Lab, dir string) *bus.Conn {
	l.Helper()
	conn, err := bus.Connect(ctx, []string{"tls://" + l.NATSAddr}, identity.Fixed(credential(l, dir)).Current, slog.New(slog.DiscardHandler))
	l.Check(err)
	l.Cleanup(conn.Close)
	return conn
}
