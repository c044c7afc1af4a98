package salt

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"testing"
)

// pair is a minion that has signed in at a master.
type pair struct {
	*Master
	minion  *Minion
	secret  Key
	session *Session
}

func newPair(t testing.TB, algos Algos) pair {
	t.Helper()
	p := pair{Master: NewMaster(testKey(t, "master")), minion: NewMinion(testKey(t, "minion"), algos), secret: NewKey()}
	call := p.minion.SignIn("web1")
	reply, err := p.Accept(signInOf(t, call.Frame), p.secret, 4505)
	check(t, err)
	p.session, err = p.minion.OpenSignIn("web1", call, reply)
	check(t, err)
	return p
}

func signInOf(t testing.TB, frame []byte) SignIn {
	t.Helper()
	e, err := ParseEnvelope(frame)
	check(t, err)
	in, err := e.SignIn()
	check(t, err)
	return in
}

func (p pair) ask(t testing.TB, cmd string, load ...Field) (Call, Request) {
	t.Helper()
	call := p.minion.Request(p.session, append(Map{{"cmd", Str(cmd)}}, load...))
	e, err := ParseEnvelope(call.Frame)
	check(t, err)
	r, err := p.Open(e, p.secret)
	check(t, err)
	return call, r
}

func fields(t testing.TB, v []byte) Map {
	t.Helper()
	m, err := ParseMap(v)
	check(t, err)
	return m
}

func TestRoundTrip(t *testing.T) {
	for _, algos := range []Algos{{}, {"OAEP-SHA224", "PKCS1v15-SHA224"}} {
		p := newPair(t, algos)
		if s := p.session; s.PublishPort != 4505 || !s.Master.Equal(&p.key.PublicKey) {
			t.Errorf("%v: the session has port %d, or another master", algos, s.PublishPort)
		}

		call, r := p.ask(t, "_mine", Field{"id", Str("another")}, Field{"tok", Nil()}, Field{"data", Value(awkward)})
		if want := (Map{{"cmd", Str("_mine")}, {"id", Str("web1")}, {"data", Value(awkward)}}); !bytes.Equal(r.Load.Pack(), want.Pack()) {
			t.Errorf("%v: the master got %q", algos, r.Load)
		}
		if !r.SignedBy(&p.minion.key.PublicKey) || r.SignedBy(&p.key.PublicKey) {
			t.Errorf("%v: tok is not the minion's alone", algos)
		}
		if got, err := p.minion.OpenReply(p.session, call, r.Reply(Value(awkward))); string(got) != awkward {
			t.Errorf("%v: the reply is %q, %v", algos, got, err)
		}

		call, r = p.ask(t, "_pillar")
		reply, err := p.PillarReply(r, &p.minion.key.PublicKey, Value(awkward))
		check(t, err)
		if got, err := p.minion.OpenReply(p.session, call, reply); string(got) != awkward {
			t.Errorf("%v: the pillar is %q, %v", algos, got, err)
		}

		frame, err := p.Job(Map{{"serial", Int(99)}, {"arg", Value(awkward)}}, 7, algos)
		check(t, err)
		if job, err := OpenJob(p.session.JobKey, frame); string(job.Pack()) != "\x82\xa6serial\x07\xa3arg"+awkward {
			t.Errorf("%v: the job is %q, %v", algos, job, err)
		}
		outer := fields(t, frame)
		check(t, algos.verify(&p.key.PublicKey, []byte(outer.Get("load").Text()), outer.Get("sig")))
	}
}

func TestSignInIsDeclined(t *testing.T) {
	p := newPair(t, Algos{})
	for _, pending := range []bool{true, false} {
		call := p.minion.SignIn("web1")
		reply, err := p.Decline(signInOf(t, call.Frame), pending)
		check(t, err)
		if _, err := p.minion.OpenSignIn("web1", call, reply); !errors.Is(err, ErrNotAccepted) || errors.Is(err, ErrRefused) == pending {
			t.Errorf("pending %v: %v", pending, err)
		}
	}
	_, err := p.Accept(signInOf(t, NewMinion(p.minion.key, Algos{Enc: "OAEP-MD5"}).SignIn("web1").Frame), p.secret, 1)
	refused(t, err, "unknown algorithm")
}

// A minion that has pinned a key sends a token, to see that the master holds it.
func TestTokenComesBack(t *testing.T) {
	p := newPair(t, Algos{})
	for to, want := range map[*rsa.PublicKey]string{&p.key.PublicKey: "token", &p.minion.key.PublicKey: ""} {
		token, err := Algos{}.encrypt(to, []byte("token"))
		check(t, err)
		load := fields(t, fields(t, p.minion.SignIn("web1").Frame).Get("load")).With("token", Str(token))
		reply, err := p.Accept(signInOf(t, clearFrame(load)), p.secret, 4505)
		check(t, err)
		sealed := fields(t, []byte(fields(t, reply).Get("load").Text())).Get("token")
		if got, err := (Algos{}).decrypt(p.minion.key, sealed); string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestOpenSignInRefuses(t *testing.T) {
	p := newPair(t, Algos{})
	call := p.minion.SignIn("web1")
	in := signInOf(t, call.Frame)
	good, err := p.Accept(in, p.secret, 4505)
	check(t, err)
	load := fields(t, []byte(fields(t, good).Get("load").Text()))
	resigned := func(load Map) string {
		reply, err := p.signed(in, load)
		check(t, err)
		return string(reply)
	}
	for reply, want := range map[string]string{
		string(fields(t, good).With("load", Str(load.With("publish_port", Int(1)).Pack())).Pack()): "wrong signature or nonce",
		string(Map{{"load", Map{{"ret", Str("bad enc algo")}}.Pack()}}.Pack()):                     "bad enc algo",

		resigned(load.With("aes", load.Get("session"))): "job key has a wrong signature",
		resigned(load.With("session", Str("x"))):        "decryption error",
		resigned(load.Without("pub_key")):               "not a PEM",
		resigned(Map{{"ret", Str("full")}}):             ErrNotAccepted.Error(),
		string(Str(BadLoad)):                            BadLoad,
	} {
		_, err := p.minion.OpenSignIn("web1", call, []byte(reply))
		refused(t, err, want)
	}
	_, err = p.minion.OpenSignIn("web1", p.minion.SignIn("web1"), good)
	refused(t, err, "wrong signature or nonce")

	// A master of version 2 sends no request key, and expects the job key.
	p.session, err = p.minion.OpenSignIn("web1", call, []byte(resigned(load.Without("session"))))
	check(t, err)
	if _, r := p.ask(t, "_mine"); r.key != p.aes {
		t.Error("version 2 did not use the job key")
	}
}

func TestClearReplies(t *testing.T) {
	p := newPair(t, Algos{})
	for _, cmd := range []string{"_mine", "_pillar"} {
		call, _ := p.ask(t, cmd)
		for want, frame := range map[string]Value{
			BadLoad:     Str(BadLoad),
			"exception": Str("Some exception handling minion payload"),
			"busy":      Map{{"error", Str("busy")}, {"success", Bool(false)}}.Pack(),
		} {
			_, err := p.minion.OpenReply(p.session, call, frame)
			refused(t, err, want)
			if reply, ok := errors.AsType[*ClearReply](err); !ok || reply.WantsSignIn() != (want == BadLoad) {
				t.Errorf("%s answered with %q: %#v", cmd, frame, err)
			}
		}
	}
}

func TestRepliesAnswerOneRequest(t *testing.T) {
	p := newPair(t, Algos{})
	_, first := p.ask(t, "_pillar")
	call, second := p.ask(t, "_pillar")
	pillar := func(m *Master, r Request) string {
		reply, err := m.PillarReply(r, &p.minion.key.PublicKey, Nil())
		check(t, err)
		return string(reply)
	}
	for reply, want := range map[string]string{
		string(first.Reply(Nil())):                    "does not answer",
		pillar(p.Master, first):                       "does not answer",
		pillar(NewMaster(p.minion.key), second):       "pillar signature",
		string(Str(NewKey().Seal(Nil(), call.nonce))): ErrWrongKey.Error(),
	} {
		_, err := p.minion.OpenReply(p.session, call, []byte(reply))
		refused(t, err, want)
	}
}

func TestMasterRefuses(t *testing.T) {
	p := newPair(t, Algos{})
	for _, frame := range []Map{{}, {{"enc", Str("aes")}}, {{"enc", Str("pub")}, {"load", Nil()}}} {
		_, err := ParseEnvelope(frame.Pack())
		refused(t, err, "not a Salt request")
	}
	ping, err := ParseEnvelope(Ping())
	check(t, err)
	_, err = ping.SignIn()
	refused(t, err, "not a sign-in")
	_, err = p.Open(Envelope{Version: 3, Load: Str(p.aes.Seal(Map{}.Pack(), ""))}, p.secret)
	refused(t, err, ErrWrongKey.Error())
	_, err = p.Open(Envelope{Version: 3, Load: Str(p.secret.Seal(Map{{"id", Nil()}, {"id", Nil()}}.Pack(), ""))}, p.secret)
	refused(t, err, "twice")
}

func TestOpenJobRefuses(t *testing.T) {
	p := newPair(t, Algos{})
	frame, err := p.Job(nil, 1, Algos{})
	check(t, err)
	if _, err := OpenJob(NewKey(), frame); !errors.Is(err, ErrWrongKey) {
		t.Errorf("under another key: %v", err)
	}
	_, err = OpenJob(p.aes, fields(t, frame).With("enc", Str("clear")).Pack())
	refused(t, err, "not an encrypted job")
}

func TestAJobNeedsTheMastersSignature(t *testing.T) {
	algos := Algos{Sig: "PKCS1v15-SHA224"}
	p := newPair(t, algos)
	job, err := p.Job(Map{{"fun", Str("test.ping")}}, 1, algos)
	check(t, err)
	check(t, VerifyJob(p.session.Master, job))

	other, err := p.Job(Map{{"fun", Str("cmd.run")}}, 2, algos)
	check(t, err)
	for what, frame := range map[string]Map{
		"no signature":            fields(t, job).Without("sig"),
		"another job's signature": fields(t, other).With("sig", fields(t, job).Get("sig")),
	} {
		if VerifyJob(p.session.Master, frame.Pack()) == nil {
			t.Errorf("a job with %s passed", what)
		}
	}
}
