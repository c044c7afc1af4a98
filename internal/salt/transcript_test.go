package salt

import (
	"bufio"
	"bytes"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The stand-ins' tests record real Salt here, under the keys beside.
const recordings = "../../e2e/lab/standin/testdata"

var releases = []string{"3006", "3007", "3008"}

type recorded struct {
	Name  string `json:"name"`
	Nonce string `json:"nonce"`
	Wire  []byte `json:"wire"`
}

type transcript map[string]recorded

func readTranscript(t testing.TB, release string) transcript {
	t.Helper()
	file, err := os.ReadFile(filepath.Join(recordings, release+".jsonl"))
	check(t, err)
	messages := transcript{}
	for line := range bytes.Lines(file) {
		var m recorded
		check(t, json.Unmarshal(line, &m))
		messages[m.Name] = m
	}
	return messages
}

func testKey(t testing.TB, role string) *rsa.PrivateKey {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(recordings, "throwaway-"+role+".pem"))
	check(t, err)
	key, err := ParsePrivateKey(text)
	check(t, err)
	return key
}

func seed(f *testing.F, names ...string) {
	f.Helper()
	for _, release := range releases {
		messages := readTranscript(f, release)
		for _, name := range names {
			f.Add(messages[name].Wire)
		}
	}
}

// replay runs test for each release, with both ends keyed as they were then.
func replay(t *testing.T, test func(*testing.T, transcript, pair)) {
	t.Helper()
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			messages := readTranscript(t, release)
			p := pair{Master: NewMaster(testKey(t, "master")), minion: NewMinion(testKey(t, "minion"), Algos{})}
			reply := messages["_auth reply"]
			var err error
			p.session, err = p.minion.OpenSignIn("web1", Call{nonce: reply.Nonce}, reply.Wire)
			check(t, err)
			p.secret = p.session.requestKey
			test(t, messages, p)
		})
	}
}

func TestRealSignIn(t *testing.T) {
	replay(t, func(t *testing.T, messages transcript, p pair) {
		if !p.session.Master.Equal(&p.key.PublicKey) || p.session.version != 3 {
			t.Errorf("the session has version %d, or another master", p.session.version)
		}
		in := signInOf(t, messages["_auth"].Wire)
		if in.ID != "web1" || !in.Key.Equal(&p.minion.key.PublicKey) || in.nonce != messages["_auth reply"].Nonce {
			t.Errorf("the sign-in is from %q with nonce %q, or has another key", in.ID, in.nonce)
		}
		reply := messages["_auth pending reply"]
		_, err := p.minion.OpenSignIn("web1", Call{nonce: reply.Nonce}, reply.Wire)
		if !errors.Is(err, ErrNotAccepted) || errors.Is(err, ErrRefused) {
			t.Errorf("pending: %v", err)
		}
		// This answer has nothing random in it, so ours must be Salt's to the byte.
		ours, err := p.Decline(signInOf(t, messages["_auth pending"].Wire), true)
		if err != nil || !bytes.Equal(fields(t, ours).Get("sig"), fields(t, reply.Wire).Get("sig")) {
			t.Errorf("we say %q, %v; Salt says %q", ours, err, reply.Wire)
		}
	})
}

func TestRealRequests(t *testing.T) {
	replay(t, func(t *testing.T, messages transcript, p pair) {
		for name, want := range map[string]Field{
			"_return test.echo":       {"return", Str("hello")},
			"_return grains.get":      {"jid", Str("req")},
			"_file_hash":              {"path", Str("greeting")},
			"_serve_file":             {"loc", Int(0)},
			"_minion_event shop/sale": {"tag", Str("shop/sale")},
			"_mine_get":               {"tgt", Str("role:web")},
			"_mine_delete":            {"fun", Str("test.echo")},
		} {
			e, err := ParseEnvelope(messages[name].Wire)
			check(t, err)
			r, err := p.Open(e, p.secret)
			check(t, err)
			if cmd, _, _ := strings.Cut(name, " "); r.Cmd() != cmd || e.ID != "web1" || !bytes.Equal(r.Load.Get(want.Key), want.Value) {
				t.Errorf("%s from %q is %q", name, e.ID, r.Load)
			}
			if !r.SignedBy(&p.minion.key.PublicKey) || !bytes.Equal(r.tok, p.minion.tok) {
				t.Errorf("%s: Salt's tok is not ours", name)
			}
		}
	})
}

func TestRealReplies(t *testing.T) {
	replay(t, func(t *testing.T, messages transcript, p pair) {
		for name, want := range map[string]Value{
			"_pillar reply":     Map{{"motto", Str("salt")}, {"ports", List(Int(80), Int(443))}}.Pack(),
			"_serve_file reply": Map{{"data", Str("hello, \xff\x00 and a ")}, {"dest", Str("greeting")}}.Pack(),
			"_file_list reply":  List(Str("greeting")),
			"_mine_get reply":   Map{{"web1", Str("ore")}}.Pack(),
		} {
			call := Call{nonce: messages[name].Nonce, pillar: name == "_pillar reply"}
			if got, err := p.minion.OpenReply(p.session, call, messages[name].Wire); !bytes.Equal(got, want) {
				t.Errorf("%s is %q, %v", name, got, err)
			}
		}
		_, err := p.minion.OpenReply(p.session, Call{}, messages["unreadable reply"].Wire)
		if reply, ok := errors.AsType[*ClearReply](err); !ok || !reply.WantsSignIn() {
			t.Errorf("the reply to a request under another key: %v", err)
		}
	})
}

func TestRealJob(t *testing.T) {
	replay(t, func(t *testing.T, messages transcript, p pair) {
		frame := messages["job test.echo"].Wire
		job, err := OpenJob(p.session.JobKey, frame)
		if err != nil || job.Get("fun").Text() != "test.echo" || !bytes.Equal(job.Get("arg"), List(Str("hello"))) {
			t.Errorf("the job is %q, %v", job, err)
		}
		outer := fields(t, frame)
		check(t, algosOf(outer).verify(p.session.Master, []byte(outer.Get("load").Text()), outer.Get("sig")))
	})
}

func TestRealEvents(t *testing.T) {
	replay(t, func(t *testing.T, messages transcript, _ pair) {
		for name, want := range map[string]Field{
			"event salt/key delete":                 {"id", Str("web1")},
			"event salt/job/JID/new test.echo":      {"minions", List(Str("web1"))},
			"event salt/job/JID/ret/web1 test.echo": {"return", Str("hello")},
			"event shop/listed":                     {"price", Int(4)},
		} {
			r := bufio.NewReader(bytes.NewReader(messages[name].Wire))
			event, err := ReadEvent(r)
			check(t, err)
			data := fields(t, event.Data)
			tag := strings.Replace(strings.Fields(name)[1], "JID", data.Get("jid").Text(), 1)
			if _, end := ReadEvent(r); event.Tag != tag || !bytes.Equal(data.Get(want.Key), want.Value) || !errors.Is(end, io.EOF) {
				t.Errorf("%s is %v, and then %v", name, event, end)
			}
		}
	})
}
