package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// revived is a fixture's installation, in a lab of today's programs.
type revived struct {
	*lab.Lab
	story
	fixture string
	master  *lab.Master
}

func eachRelease(t *testing.T, test func(*testing.T, revived)) {
	t.Parallel()
	fixtures, _ := filepath.Glob("testdata/*")
	if len(fixtures) == 0 {
		t.Fatal("testdata is empty")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			l := labtest.NewWithStandIns(t)
			copyTree(l, filepath.Join(fixture, "state"), l.Dir)
			test(t, revived{l, load[story](l, filepath.Join(fixture, "story.json")), fixture, l.NewMaster(labtest.Fleet)})
		})
	}
}

// serve starts the centre on this lab's ports, and with no token.
func (r revived) serve() {
	r.StartCA(append([]string{"--url", r.URL}, lasting...)...)
	r.serveParts("tls://" + r.NATSAddr)
}

func (r revived) serveParts(natsURLs string) {
	moved := []string{"--ca-addr", r.CAAddr, "--nats-url", natsURLs}
	r.Daemon(
		"gateway",
		append([]string{r.Saltgate, "gateway", "--dir", r.Path("gw1"), "--listen", strings.TrimPrefix(r.URL, "https://")}, moved...)...).Start()
	r.master.Bridge.Args = append(r.master.Bridge.Args, moved...)
	r.master.Daemon.Start()
	r.master.Bridge.Start()
	r.Settle()
	r.AwaitStatus(r.URL+"/readyz", 200)
}

// minion changes only the path and the port in the shim's settings.
func (r revived) minion() *lab.Minion {
	web := r.NewMinion(labtest.Fleet, "web1", "id: web1\nmaster: 127.0.0.1\n")
	r.Write(filepath.Join(web.Dir, "minion.d/port.conf"), fmt.Sprint("master_port: ", web.Port))
	path := filepath.Join(web.ShimDir, "shim.json")
	settings := load[map[string]json.RawMessage](r.Lab, path)
	settings["minion_config"], settings["listen"] = fmt.Appendf(nil, "%q", web.Dir), fmt.Appendf(nil, `"127.0.0.1:%d"`, web.Port)
	save(r.Lab, path, settings)
	web.Shim.Args = web.WithSalt(append(web.Shim.Args, "--url", r.URL))
	return web
}

// has waits until an admin's command prints each of these, with any white space as one blank.
func (r revived) has(command string, texts ...string) {
	r.Helper()
	for _, want := range texts {
		r.Until(command+" shows "+want, func() error {
			got := r.TryAdmin(strings.Fields(command)...)
			return lab.Unless(strings.Contains(strings.Join(strings.Fields(got.Out), " "), want), "%+v", got)
		})
	}
}

// newcomer joins by the token that was left over.
func (r revived) newcomer() *lab.Minion {
	m := r.NewMinion(labtest.Fleet, "web2", "")
	if joined := m.TryJoin("--token", r.story.Token, "--url", r.URL); joined.Status != 0 {
		r.Fatalf("the old token: %+v", joined)
	}
	m.Start()
	r.Settle()
	return m
}

// works checks what any way back must keep: the roster, settings and the outbox.
func (r revived) works(web, second *lab.Minion) {
	r.has("ca list --json", `"id": "gone", "state": "revoked"`, `"id": "web1", "state": "active"`)
	r.has("ca fleet --json", `"job_expiry_seconds": 300`)
	events := r.master.Listen()
	web.Start()
	if got := events.Await("salt/job/" + r.Unsent + "/ret/web1").Get("return").Text(); got != "late" {
		r.Errorf("the return in the outbox came as %q", got)
	}
	r.Settle()
	r.master.Ping(web, second)
}

func (r revived) hasAllItStored() {
	r.has("ca audit", "revoke")
	web, second := r.minion(), r.newcomer()
	// The master has no cache and the shim has not run, so this is from the stream.
	if got := lab.Decode[map[string]string](r.Lab, second.Call("mine.get", "web1", "role")); got["web1"] != "web" {
		r.Errorf("the mine has %v", got)
	}
	r.works(web, second)
}

func TestStateOpensWhole(t *testing.T) {
	eachRelease(t, func(_ *testing.T, r revived) {
		r.serve()
		r.hasAllItStored()
	})
}

func TestBackupRestores(t *testing.T) {
	eachRelease(t, func(t *testing.T, r revived) {
		r.Check(os.RemoveAll(r.CADir))
		r.Admin("restore", r.Path("backup"))
		r.serve()
		for file, writer := range map[string]string{"ledger.json": "master1-bridge", "presence.json": "gw1"} {
			nats := natsAs(t.Context(), r.Lab, writer)
			for _, m := range load[[]bus.Stored](r.Lab, filepath.Join(r.fixture, file)) {
				r.Check(nats.Store(t.Context(), m.Subject, m.Data))
			}
		}
		r.has("jobs "+r.Returned, "web1 returned")
		r.has("minions", "the shim was stopped")
		r.works(r.minion(), r.newcomer())
	})
}
