package kinds

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// host is a real shim with the test for its minion, as no stand-in is a syndic or has resources.
type host struct {
	*lab.Minion
	l       *lab.Lab
	wire    *salt.Minion
	session *salt.Session
	jobs    *zmtp.Conn
}

func newHost(ctx context.Context, l *lab.Lab, id string, tokenFlags ...string) *host {
	l.Helper()
	text, err := salt.NewRSAKey()
	l.Check(err)
	key, err := salt.ParsePrivateKey(text)
	l.Check(err)
	h := &host{Minion: l.NewMinion(labtest.Fleet, id, ""), l: l, wire: salt.NewMinion(key, salt.Algos{})}
	l.Write(filepath.Join(h.Dir, "pki", "minion.pub"), string(salt.PublicPEM(&key.PublicKey)))
	if r := h.TryJoin("--token", l.Token(append(tokenFlags, "--id", id)...)); r.Status != 0 {
		l.Fatalf("%s", r.Err)
	}
	h.Shim.Start()
	l.Until("the shim listens", func() (err error) {
		h.jobs, err = zmtp.Dial(ctx, fmt.Sprint("127.0.0.1:", h.Port-1), zmtp.Sub, 1<<20)
		return err
	})
	context.AfterFunc(ctx, func() { h.jobs.Close() })
	h.signIn(ctx)
	for _, m := range l.Masters {
		l.Until(m.ID+" has the key", func() error { _, err := os.Stat(m.KeyFile(id)); return err })
	}
	return h
}

func (h *host) signIn(ctx context.Context) {
	signIn := h.wire.SignIn(h.ID)
	session, err := h.wire.OpenSignIn(h.ID, signIn, h.call(ctx, signIn.Frame))
	h.l.Check(err)
	h.session = session
}

// call returns nil if the shim gives no answer.
func (h *host) call(ctx context.Context, frame []byte) []byte {
	conn, err := zmtp.Dial(ctx, fmt.Sprint("127.0.0.1:", h.Port), zmtp.Req, 1<<20)
	h.l.Check(err)
	defer conn.Close()
	reply, _ := conn.Call(ctx, frame)
	return reply
}

func (h *host) send(ctx context.Context, load salt.Map) (taken bool) {
	return h.call(ctx, h.wire.Request(h.session, load).Frame) != nil
}

// jobsUpTo returns the jids that come before last.
func (h *host) jobsUpTo(ctx context.Context, last string) (jids []string) {
	for {
		frames, err := h.jobs.Recv()
		h.l.Check(err)
		job, err := salt.OpenJob(h.session.JobKey, frames[0])
		if errors.Is(err, salt.ErrWrongKey) { // the shim's probe, to which a minion answers by signing in
			h.signIn(ctx)
			continue
		}
		h.l.Check(err)
		switch jid := job.Get("jid").Text(); jid {
		case last:
			return jids
		case "": // a probe that has crossed the sign-in
		default:
			jids = append(jids, jid)
		}
	}
}

func fields(pairs ...string) (m salt.Map) {
	for pair := range slices.Chunk(pairs, 2) {
		m = m.With(pair[0], salt.Str(pair[1]))
	}
	return m
}

func returnOf(jid string) salt.Map {
	return fields("cmd", "_return", "jid", jid, "fun", "test.ping", "return", "mine")
}

func forwarded(jid, id string) salt.Value {
	return fields("jid", jid, "fun", "test.ping").With("return", salt.Map{}.With(id, fields("return", "theirs").Pack()).Pack()).Pack()
}

func TestOnlyAMandateGivesOthersJobsAndReturns(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	l.StartCA()
	l.Populate(2, "web")
	plain := newHost(ctx, l, "plain")
	syndic := newHost(ctx, l, "hub", "--mandate", "syndic")
	keeper := newHost(ctx, l, "keeper", "--mandate", "resources")
	s := &side{Lab: l, masters: l.Masters}
	s.listen()

	var alls []string
	for _, m := range l.Masters {
		web, all := m.Async("web", "test.ping"), m.Async("*", "test.ping")
		for h, want := range map[*host][]string{plain: nil, syndic: {web}, keeper: {web}} {
			if got := h.jobsUpTo(ctx, all); !slices.Equal(got, want) {
				t.Errorf("%s got the jobs %q, want %q", h.ID, got, want)
			}
		}
		alls = append(alls, all)
	}

	// One batch has returns for both masters.
	batch := func(id string) salt.Map {
		return fields("cmd", "_syndic_return").With("load", salt.List(forwarded(alls[0], id), forwarded(alls[1], id)))
	}
	for _, h := range []*host{plain, syndic, keeper} {
		if taken := h.send(ctx, batch("below-"+h.ID)); taken != (h == syndic) {
			t.Errorf("the shim of %s took returns for another: %t", h.ID, taken)
		}
		h.send(ctx, returnOf(alls[0]).With("resource_id", salt.Str("device")))
		for _, jid := range alls { // these come after the others, to each master
			h.send(ctx, returnOf(jid).With("return", salt.Str("last")))
		}
	}
	plain.Shim.Says("--mandate syndic")
	plain.Shim.Says("--mandate resources")
	for i, bus := range s.buses {
		for _, h := range []*host{plain, syndic, keeper} {
			want := map[bool]string{true: "minelast", false: "last"}[h == keeper && i == 0]
			l.Until(h.ID+" has returned", func() error {
				got, _ := returned(bus, alls[i], h.ID)
				return lab.Unless(got == want, "%q, want %q", got, want)
			})
			if got, _ := returned(bus, alls[i], "below-"+h.ID); (got == "theirs") != (h == syndic) {
				t.Errorf("%s returned %q for another", h.ID, got)
			}
		}
		if got, ok := returned(bus, alls[1-i], "below-hub"); ok {
			t.Errorf("a master got %q for the other's job", got)
		}
	}
	if got := s.buses[0].Await("salt/job/" + alls[0] + "/ret/keeper").Get("resource_id").Text(); got != "device" {
		t.Errorf("the return is for the resource %q", got)
	}
	checkResources(ctx, l, plain, keeper)
}

// checkResources wants the latest list on every master, also on one that comes later.
func checkResources(ctx context.Context, l *lab.Lab, plain, keeper *host) {
	register := func(h *host, device string) {
		h.send(ctx, fields("cmd", "_register_resources").With("resources", salt.Map{}.With("dummy", salt.List(salt.Str(device))).Pack()))
	}
	file := func(m *lab.Master, h *host) string {
		return filepath.Join(m.Dir, "cache", "minions", h.ID, "resources.p")
	}
	register(plain, "stolen")
	plain.Shim.Says("resources not registered")
	register(keeper, "first")
	register(keeper, "second")
	l.AddMaster()
	for _, m := range l.Masters {
		l.Until(m.ID+" has the resources", func() error {
			stored, _ := os.ReadFile(file(m, keeper))
			return lab.Unless(strings.Contains(string(stored), "second"), "it has %q", stored)
		})
		if _, err := os.Stat(file(m, plain)); err == nil {
			l.Errorf("%s has resources of a host with no mandate", m.ID)
		}
	}
}

func TestAMandateStaysWithItsKey(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.StartCA("--cert-lifetime", "10s")
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	labtest.Refused(t, l.TryAdmin("ca", "token", "--mandate", "sindic"), "unknown mandate")
	labtest.Refused(t, l.TryAdmin("ca", "token", "--mandate", "syndic", "--role", "bridge"), "only a minion")

	for _, c := range []struct{ has, other identity.Mandate }{{identity.Syndic, ""}, {"", identity.Syndic}} {
		m := l.NewMinion(labtest.Fleet, "was-"+string(c.has), "")
		join := func(mandate identity.Mandate) lab.Result {
			return m.TryJoin("--token", l.Token("--id", m.ID, "--replace", "--mandate", string(mandate)))
		}
		certificate := func(want identity.Mandate) *x509.Certificate {
			cred, err := identity.Load(m.ShimDir)
			l.Check(err)
			if cred.Mandate() != want {
				t.Fatalf("%s has the mandate %q, want %q", m.ID, cred.Mandate(), want)
			}
			return cred.Chain[0]
		}
		join(c.has)
		first := certificate(c.has)
		m.Shim.Start()
		l.Until("the certificate is renewed", func() error { return lab.Unless(!certificate(c.has).Equal(first), "it is not") })
		m.Shim.Stop()

		join(c.other) // an enrolled host ignores the token
		certificate(c.has)
		for _, name := range []string{"cert.pem", "identity.json"} {
			l.Check(os.Remove(filepath.Join(m.ShimDir, name)))
		}
		labtest.Refused(t, join(c.other), "enrolled with another mandate")
		l.Check(os.RemoveAll(m.ShimDir))
		join(c.other)
		certificate(c.other)
	}
}
