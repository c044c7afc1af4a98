package lifecycle

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func TestRekey(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	small(l, 1)
	web := l.AddMinions("web1")[0]
	l.Settle()
	master, gateway := l.Masters[0], l.Gateways[0]
	parts := []struct {
		id, program, dir string
		process          *lab.Process
	}{
		{web.ID, l.Shim, web.ShimDir, web.Shim},
		{gateway.ID, l.Saltgate, gateway.Dir, gateway.Process},
		{master.ID, l.Saltgate, master.BridgeDir, master.Bridge},
	}
	finished := func(id, dir, oldKey string) {
		t.Helper()
		l.Until(id+" has a new key", func() error {
			_, err := os.Stat(filepath.Join(dir, identity.NextKeyFile))
			return lab.Unless(err != nil && inspect(l, id).Key != oldKey, "it has not")
		})
		gateway.AwaitReady()
		l.Settle()
		awaitPing(l, master, web)
	}

	for _, p := range parts {
		old := inspect(l, p.id).Key
		l.Check(os.CopyFS(p.dir+"-stolen", os.DirFS(p.dir)))
		contains(t, l.Run(p.program, "rekey", "--dir", p.dir), "has a new key")
		finished(p.id, p.dir, old)
		labtest.Refused(t, l.Try(p.program, "rekey", "--dir", p.dir+"-stolen"), "with another key")
	}

	// The request never arrives: the running gateway finishes the change.
	old := inspect(l, gateway.ID).Key
	labtest.Refused(t, l.Try(l.Saltgate, "rekey", "--dir", gateway.Dir, "--ca-addr", l.Addr()), "reach the CA")
	finished(gateway.ID, gateway.Dir, old)

	// The reply never arrives: the roster has the new key, and the host the old certificate.
	for _, p := range parts {
		stop(t, p.process)
		old, cert, key := inspect(l, p.id).Key, read(l, p.dir, identity.CertFile), read(l, p.dir, identity.KeyFile)
		l.Run(p.program, "rekey", "--dir", p.dir)
		l.Write(filepath.Join(p.dir, identity.NextKeyFile), read(l, p.dir, identity.KeyFile))
		l.Write(filepath.Join(p.dir, identity.CertFile), cert)
		l.Write(filepath.Join(p.dir, identity.KeyFile), key)
		p.process.Start()
		finished(p.id, p.dir, old)
	}
	if got := actions(l, web.ID); strings.Count(got, "rekey") != 2 {
		t.Errorf("two changes of key left the records %q", got)
	}
}
