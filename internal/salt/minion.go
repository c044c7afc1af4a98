package salt

import (
	"bytes"
	"cmp"
	"crypto/rsa"
	"errors"
	"fmt"
	"time"
)

const tokText = "salt"

// ErrNotAccepted means that the master does not hold this key as accepted.
var ErrNotAccepted = errors.New("the master has not accepted the key")

// ErrRefused is the ErrNotAccepted that waiting does not mend: the key was
// rejected, or the id belongs to another key.
var ErrRefused = fmt.Errorf("%w, and refuses it", ErrNotAccepted)

// ClearReply is a master's unencrypted answer to an encrypted request, which
// is how it reports that it did not carry the request out.
type ClearReply struct{ Value Value }

func (c *ClearReply) Error() string {
	text := c.Value.Text()
	if m, err := ParseMap(c.Value); err == nil {
		text = m.Get("error").Text()
	}
	return fmt.Sprintf("the master answered %.200q", text)
}

// WantsSignIn reports whether the request may succeed after a new sign-in.
func (c *ClearReply) WantsSignIn() bool { return c.Value.Text() == BadLoad }

// Minion makes a minion's messages. One key may serve under many ids.
type Minion struct {
	key   *rsa.PrivateKey
	algos Algos
	tok   Value
}

// NewMinion returns a minion that holds key.
func NewMinion(key *rsa.PrivateKey, algos Algos) *Minion {
	return &Minion{key, algos, Str(x931Sign(key, []byte(tokText)))}
}

// Session is what a sign-in yields.
type Session struct {
	ID          string
	Master      *rsa.PublicKey
	PublishPort int
	JobKey      Key
	requestKey  Key
	version     int64
}

// Call is a request on its way, with what is needed to read the reply.
type Call struct {
	Frame  []byte
	nonce  string
	pillar bool
}

func (m *Minion) withAlgos(fields Map) Map {
	return append(fields, Field{"enc_algo", Str(m.algos.enc())}, Field{"sig_algo", Str(m.algos.sig())})
}

func clearFrame(load Map) []byte {
	return Map{{"enc", Str("clear")}, {"load", load.Pack()}, {"version", Int(3)}}.Pack()
}

// Ping is a request that any worker of a master answers, with no sign-in.
func Ping() []byte { return clearFrame(Map{{"cmd", Str("ping")}}) }

// Wheel is a request to run a wheel function, with the key that the master keeps for its own user.
func Wheel(fun string, arguments Map, userKey []byte) []byte {
	return clearFrame(Map{{"cmd", Str("wheel")}, {"fun", Str(fun)}, {"arg", List()}, {"kwarg", arguments.Pack()}, {"key", Str(userKey)}})
}

// Publish is a request to send out a job for a list of minions, with the key that the master keeps for user.
func Publish(jid string, minions []string, fun string, arguments []Value, user string, userKey []byte) []byte {
	var targets []Value
	for _, id := range minions {
		targets = append(targets, Str(id))
	}
	return clearFrame(Map{
		{"cmd", Str("publish")}, {"jid", Str(jid)}, {"tgt", List(targets...)}, {"tgt_type", Str("list")},
		{"fun", Str(fun)}, {"arg", List(arguments...)}, {"ret", Str("")}, {"user", Str(user)}, {"key", Str(userKey)},
	})
}

// SignIn makes the _auth request for id.
func (m *Minion) SignIn(id string) Call {
	nonce := newNonce()
	load := m.withAlgos(Map{{"cmd", Str("_auth")}, {"id", Str(id)}, {"nonce", Str(nonce)}})
	return Call{Frame: clearFrame(load.With("pub", Str(PublicPEM(&m.key.PublicKey)))), nonce: nonce}
}

// OpenSignIn reads the answer to SignIn. The caller must check that
// Session.Master is the master it meant.
func (m *Minion) OpenSignIn(id string, call Call, frame []byte) (*Session, error) {
	outer, err := ParseMap(frame)
	packed, ok := outer.Get("load").Bytes()
	if err != nil || !ok {
		if load, err := ParseMap(outer.Get("load")); err == nil {
			return nil, &ClearReply{load.Get("ret")}
		}
		return nil, &ClearReply{frame}
	}
	load, err := ParseMap(packed)
	if err != nil {
		return nil, err
	}
	if pending, ok := load.Get("ret").Bool(); ok && !pending {
		return nil, ErrRefused
	}
	if load.Get("ret") != nil {
		return nil, ErrNotAccepted
	}
	s := &Session{ID: id, version: 3}
	s.Master, err = ParsePublicKey([]byte(load.Get("pub_key").Text()))
	if err != nil {
		return nil, err
	}
	if m.algos.verify(s.Master, packed, outer.Get("sig")) != nil || load.Get("nonce").Text() != call.nonce {
		return nil, errors.New("the sign-in reply has a wrong signature or nonce")
	}
	s.JobKey, err = m.algos.decryptKey(m.key, load.Get("aes"))
	if err != nil {
		return nil, err
	}
	if !x931Verify(s.Master, aesDigest(s.JobKey), load.Get("sig")) {
		return nil, errors.New("the job key has a wrong signature")
	}
	port, _ := load.Get("publish_port").Int()
	s.PublishPort = int(port)
	if load.Get("session") == nil {
		s.version, s.requestKey = 2, s.JobKey
		return s, nil
	}
	s.requestKey, err = m.algos.decryptKey(m.key, load.Get("session"))
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Request encrypts load, under the session's id whatever the load says.
func (m *Minion) Request(s *Session, load Map) Call {
	return m.seal(s, m.stamp(s, m.withVaultSignature(s.ID, load)))
}

// SignedRequest is Request for a return to a master that wants it signed, with that master's signing_algorithm or "".
func (m *Minion) SignedRequest(s *Session, load Map, algorithm string) Call {
	return m.seal(s, m.signReturn(s, m.stamp(s, load), Algos{Sig: cmp.Or(algorithm, m.algos.Sig)}))
}

func (m *Minion) stamp(s *Session, load Map) Map {
	return append(load.Without("nonce", "ts", "tok").With("id", Str(s.ID)),
		Field{"nonce", Str(newNonce())}, Field{"ts", Int(time.Now().Unix())}, Field{"tok", m.tok})
}

func (m *Minion) seal(s *Session, load Map) Call {
	frame := m.withAlgos(Map{
		{"enc", Str("aes")}, {"load", Str(s.requestKey.Seal(load.Pack(), ""))},
		{"version", Int(s.version)}, {"id", Str(s.ID)},
	})
	return Call{frame.Pack(), load.Get("nonce").Text(), load.Get("cmd").Text() == "_pillar"}
}

// OpenReply reads the answer to Request, and overwrites frame. The error is a *ClearReply if the
// master did not carry the request out.
func (m *Minion) OpenReply(s *Session, call Call, frame []byte) (Value, error) {
	if call.pillar {
		if outer, err := ParseMap(frame); err == nil && outer.Get("key") != nil {
			return m.openPillar(s, call, outer)
		}
	}
	sealed, _ := Value(frame).Bytes()
	v, err := s.requestKey.openInPlace(sealed, call.nonce)
	if errors.Is(err, ErrWrongKey) && (sealed == nil || isPlainText(sealed)) {
		return nil, &ClearReply{frame}
	}
	return v, err
}

func isPlainText(b []byte) bool {
	return !bytes.ContainsFunc(b, func(r rune) bool { return r < ' ' || r > '~' })
}

func (m *Minion) openPillar(s *Session, call Call, outer Map) (Value, error) {
	key, err := m.algos.decryptKey(m.key, outer.Get("key"))
	if err != nil {
		return nil, err
	}
	sealed, _ := outer.Get("pillar").Bytes()
	v, err := key.Open(sealed, "")
	if err != nil {
		return nil, err
	}
	signed, err := ParseMap(v)
	if err != nil {
		return nil, err
	}
	packed, _ := signed.Get("data").Bytes()
	if err := m.algos.verify(s.Master, packed, signed.Get("sig")); err != nil {
		return nil, fmt.Errorf("pillar signature: %w", err)
	}
	data, err := ParseMap(packed)
	if err != nil {
		return nil, err
	}
	if data.Get("nonce").Text() != call.nonce || data.Get("key").Text() != outer.Get("key").Text() || data.Get("pillar") == nil {
		return nil, errors.New("the pillar does not answer this request")
	}
	return data.Get("pillar"), nil
}

// OpenJob decrypts a job. ErrWrongKey means that the master has a new job key.
func OpenJob(key Key, frame []byte) (Map, error) {
	outer, err := ParseMap(frame)
	if err != nil {
		return nil, err
	}
	sealed, ok := outer.Get("load").Bytes()
	if !ok || outer.Get("enc").Text() != "aes" {
		return nil, errors.New("not an encrypted job")
	}
	v, err := key.Open(sealed, "")
	if err != nil {
		return nil, err
	}
	return ParseMap(v)
}

// VerifyJob checks the signature that a master with sign_pub_messages puts on a job.
func VerifyJob(master *rsa.PublicKey, frame []byte) error {
	outer, err := ParseMap(frame)
	if err != nil {
		return err
	}
	sealed, _ := outer.Get("load").Bytes()
	if algosOf(outer).verify(master, sealed, outer.Get("sig")) != nil {
		return errors.New("the master's signature is missing or wrong")
	}
	return nil
}
