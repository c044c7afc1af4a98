package compat

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

func (r revived) connection() []passed {
	return load[[]passed](r.Lab, filepath.Join(r.fixture, "connection.json"))
}

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

// reader opens a connection's sealed messages with the keys of both ends.
type reader struct {
	revived
	manifest  record.Manifest
	keys      record.Keyring
	exchanges map[message.ExchangeID]message.Exchange
	calls     map[uint64]message.ExchangeID
	seen      []string
}

func (r *reader) read(f wire.Frame) {
	shim := credential(r.Lab, "minion1-shim")
	switch {
	case f.Manifest != nil:
		r.manifest = must(record.Open[record.Manifest](shim.Trust, record.ManifestKey(labtest.Fleet), f.Manifest)).Value
		r.keys = must(r.manifest.OpenKeys("master1", seal.SecretOf(credential(r.Lab, "master1-bridge").Key, "bridge box").Box()))
	case f.Job != nil:
		head := must(message.VerifyJob(*f.Job, r.manifest))
		key, _ := r.keys.JobKey(head.Epoch)
		r.seen = append(r.seen, "job "+must(salt.ParseMap(must(head.Open(f.Job.Body, key)))).Get("fun").Text())
	case f.Call != nil:
		step := must(pack.Decode[message.Step](f.Call.Body))
		r.calls[f.Call.ID] = step.Exchange
		if step.Head == nil {
			return
		}
		x, head, err := message.OpenRequest(step.Exchange, step.Head, r.keys[step.Epoch].Box(), seal.PublicKeyOf(shim.Key.Public()))
		r.Check(err)
		body := must(x.OpenBody(head, step.Data, message.MaxSize))
		load, _ := salt.ParseMap(body)
		if head.Kind == message.KindFacts {
			load = salt.Map{
				{Key: "cmd", Value: salt.Str(must(message.SignedFacts(body).Verify(shim.Name, seal.PublicKeyOf(shim.Key.Public()))).Topic)},
			}
		}
		r.exchanges[x.ID], r.seen = x, append(r.seen, strings.TrimSpace(string(head.Kind)+" "+load.Get("cmd").Text()))
	case f.Answer != nil:
		if p, x := must(pack.Decode[message.Progress](f.Answer.Body)), r.exchanges[r.calls[f.Answer.ID]]; p.Head != nil {
			must(x.OpenReplyBody(p.Data))
			r.seen = append(r.seen, "reply "+string(must(x.OpenReply(p.Head)).Status))
		}
	}
}

func TestARecordedConnectionStillReads(t *testing.T) {
	eachRelease(t, func(t *testing.T, old revived) {
		r := reader{revived: old, exchanges: map[message.ExchangeID]message.Exchange{}, calls: map[uint64]message.ExchangeID{}}
		for i, p := range r.connection() {
			f := must(wire.ReadFrame(bytes.NewReader(p.Frame)))
			r.read(f)
			if !bytes.Equal(f.Encode(), p.Frame) {
				t.Errorf("frame %d is now written as\n%q, and was\n%q; give a new field omitempty", i, f.Encode(), p.Frame)
			}
		}
		for _, want := range []string{
			"job test.echo", "job cmd.run", "job-key", "salt _pillar", "salt _return", "facts mine", "facts grains", "reply ok",
		} {
			if !slices.Contains(r.seen, want) {
				t.Errorf("no %s is among %q", want, r.seen)
			}
		}
	})
}

func TestAnOldShimsFramesAreServed(t *testing.T) {
	eachRelease(t, func(t *testing.T, r revived) {
		r.serve()
		link := must(tunnel.Dialer{}.Connect(t.Context(), r.URL, credential(r.Lab, "minion1-shim")))
		defer link.Close()
		defer time.AfterFunc(lab.Patience, link.Close).Stop()
		until := func(wanted func(wire.Frame) bool) (f wire.Frame) {
			for !wanted(f) {
				f = must(link.Read())
				if f.Close != nil {
					t.Fatal(f.Close.Err())
				}
			}
			return f
		}
		for i, p := range slices.DeleteFunc(r.connection(), func(p passed) bool { return !p.FromShim }) {
			r.Check(link.Write(p.Frame))
			if i == 0 {
				until(func(f wire.Frame) bool { return f.Welcome != nil && f.Welcome.Version == 1 })
				until(func(f wire.Frame) bool { return f.Bridges != nil && len(f.Bridges.Live) == 1 })
			}
			// The bridge opens each request, and must not run one that was for its earlier process.
			if call := must(wire.ReadFrame(bytes.NewReader(p.Frame))).Call; call != nil {
				answer := until(func(f wire.Frame) bool { return f.Answer != nil && f.Answer.ID == call.ID }).Answer
				got, _ := pack.Decode[message.Progress](answer.Body)
				if got.State != message.Gone ||
					must(pack.Decode[message.Step](call.Body)).Head != nil && !strings.Contains(got.Reason, "the bridge has restarted") {
					t.Errorf("call %d was answered %+v %s", call.ID, got, answer.Error)
				}
			}
		}
		jid := r.master.Async("web1", "test.ping")
		until(func(f wire.Frame) bool { return f.Job != nil && must(message.PeekJob(*f.Job)).JID == jid })
	})
}
