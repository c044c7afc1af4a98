package salt

import (
	"crypto/rsa"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/saltgate/saltgate/internal/base/pack"
)

// BadLoad is the clear reply that makes a minion sign in again.
const BadLoad = "bad load"

// Envelope is the outer, unencrypted layer of a request.
type Envelope struct {
	Clear   bool
	Version int64
	ID      string // claimed, and only from version 3 on
	Algos   Algos
	Load    Value
}

// ParseEnvelope reads what a minion sent to the request port.
func ParseEnvelope(frame []byte) (Envelope, error) {
	m, err := ParseMap(frame)
	if err != nil {
		return Envelope{}, err
	}
	enc := m.Get("enc").Text()
	if enc != "clear" && enc != "aes" || m.Get("load") == nil {
		return Envelope{}, errors.New("not a Salt request: it needs enc and load")
	}
	version, _ := m.Get("version").Int()
	return Envelope{enc == "clear", version, m.Get("id").Text(), algosOf(m), m.Get("load")}, nil
}

// SignIn is a minion's _auth request. It proves nothing: the answer is what
// only the holder of the key can read.
type SignIn struct {
	ID    string
	Key   *rsa.PublicKey
	algos Algos
	nonce string
	token Value
}

// SignIn reads the envelope as an _auth request.
func (e Envelope) SignIn() (SignIn, error) {
	m, err := ParseMap(e.Load)
	if err != nil {
		return SignIn{}, err
	}
	if cmd := m.Get("cmd").Text(); !e.Clear || cmd != "_auth" {
		return SignIn{}, fmt.Errorf("command %.32q is not a sign-in", cmd)
	}
	key, err := ParsePublicKey([]byte(m.Get("pub").Text()))
	if err != nil {
		return SignIn{}, err
	}
	return SignIn{m.Get("id").Text(), key, algosOf(m), m.Get("nonce").Text(), m.Get("token")}, nil
}

// Request is a decrypted request.
type Request struct {
	Load Map // without nonce, ts and tok, which belong to one hop
	// TooDeep says that a field was nested too deeply to be carried, and is None in Load.
	TooDeep bool

	tok   Value
	nonce string
	algos Algos
	key   Key
}

// Cmd names the master's function that the request calls.
func (r Request) Cmd() string { return r.Load.Get("cmd").Text() }

// SignedBy reports whether the request carries the tok of key.
func (r Request) SignedBy(key *rsa.PublicKey) bool { return x931Verify(key, []byte(tokText), r.tok) }

// Reply packs the answer to any request but _pillar.
func (r Request) Reply(v Value) []byte { return Str(r.key.Seal(v, r.nonce)) }

// Failure packs an answer on which the minion raises an error at once.
//
// Salt has no reply that says that a request has failed, and takes any value for an answer. But it raises on a wrong
// nonce, and prints that nonce. So the first 32 characters of why stand in its place.
func (r Request) Failure(why string) []byte {
	return Str(r.key.Seal(Nil(), fmt.Sprintf("%-32.32s", why)))
}

// Master makes a master's messages. Its job key lasts as long as it does.
type Master struct {
	key    *rsa.PrivateKey
	aes    Key
	aesSig []byte
}

// NewMaster returns a master with a fresh job key.
func NewMaster(key *rsa.PrivateKey) *Master {
	aes := NewKey()
	return &Master{key, aes, x931Sign(key, aesDigest(aes))}
}

// JobKey returns the key that jobs are under.
func (m *Master) JobKey() Key { return m.aes }

func aesDigest(aes Key) []byte {
	sum := sha256.Sum256(aes.Text())
	return hex.AppendEncode(nil, sum[:])
}

// Accept answers a sign-in with the job key and this minion's request key.
func (m *Master) Accept(in SignIn, session Key, publishPort int) ([]byte, error) {
	load := Map{
		{"enc", Str("pub")},
		{"pub_key", Str(PublicPEM(&m.key.PublicKey))},
		{"publish_port", Int(int64(publishPort))},
	}
	secrets := []Field{{"aes", m.aes.Text()}, {"session", session.Text()}}
	// A token for another master's key is left out, and the minion says so.
	if token, err := in.algos.decrypt(m.key, in.token); err == nil {
		secrets = append(secrets, Field{"token", token})
	}
	for _, secret := range secrets {
		sealed, err := in.algos.encrypt(in.Key, secret.Value)
		if err != nil {
			return nil, err
		}
		load = append(load, Field{secret.Key, Str(sealed)})
	}
	return m.signed(in, append(load, Field{"sig", Str(m.aesSig)}))
}

// Decline answers a sign-in with "pending", on which a minion waits and tries
// again, or with "refused", on which it exits.
func (m *Master) Decline(in SignIn, pending bool) ([]byte, error) {
	return m.signed(in, Map{{"ret", Bool(pending)}})
}

func (m *Master) signed(in SignIn, load Map) ([]byte, error) {
	packed := load.With("nonce", Str(in.nonce)).Pack()
	sig, err := in.algos.sign(m.key, packed)
	if err != nil {
		return nil, err
	}
	return Map{{"enc", Str("clear")}, {"load", Str(packed)}, {"sig", Str(sig)}}.Pack(), nil
}

// Open decrypts a request: under session from version 3 on, and under the job
// key before that. It overwrites the envelope's load, which may be large.
func (m *Master) Open(e Envelope, session Key) (Request, error) {
	if e.Version < 3 {
		session = m.aes
	}
	sealed, _ := e.Load.Bytes()
	v, err := session.openInPlace(sealed, "")
	if err != nil {
		return Request{}, err
	}
	load, err := ParseMap(v)
	tooDeep := errors.Is(err, pack.ErrDeep)
	if tooDeep {
		load, err = withoutDeepFields(v)
	}
	if err != nil {
		return Request{}, err
	}
	return Request{load.Without("nonce", "ts", "tok"), tooDeep, load.Get("tok"), load.Get("nonce").Text(), e.Algos, session}, nil
}

func withoutDeepFields(v Value) (Map, error) {
	h, isMap := v.is(pack.Map)
	if !isMap {
		return nil, errors.New("not a map")
	}
	kept, rest := slices.Clone(v[:h.Size]), []byte(v[h.Size:])
	for range 2 * h.Len {
		item, after, err := pack.SplitAnyDepth(rest)
		if err != nil {
			return nil, err
		}
		if pack.Check(List(item)) != nil {
			item = Nil()
		}
		kept, rest = append(kept, item...), after
	}
	return ParseMap(kept)
}

// PillarReply packs the answer to _pillar, which only the key to can read.
func (m *Master) PillarReply(r Request, to *rsa.PublicKey, pillar Value) ([]byte, error) {
	key := NewKey()
	sealedKey, err := r.algos.encrypt(to, key.Text())
	if err != nil {
		return nil, err
	}
	data := Map{{"key", Str(sealedKey)}, {"pillar", pillar}, {"nonce", Str(r.nonce)}}.Pack()
	sig, err := r.algos.sign(m.key, data)
	if err != nil {
		return nil, err
	}
	signed := Map{{"data", Str(data)}, {"sig", Str(sig)}}.Pack()
	return Map{{"key", Str(sealedKey)}, {"pillar", Str(key.Seal(signed, ""))}}.Pack(), nil
}

// Job packs and signs a job. Its serial must be above that of the one before.
func (m *Master) Job(load Map, serial int64, algos Algos) ([]byte, error) {
	sealed := m.aes.Seal(load.With("serial", Int(serial)).Pack(), "")
	sig, err := algos.sign(m.key, sealed)
	if err != nil {
		return nil, err
	}
	return Map{{"enc", Str("aes")}, {"load", Str(sealed)}, {"sig_algo", Str(algos.sig())}, {"sig", Str(sig)}}.Pack(), nil
}
