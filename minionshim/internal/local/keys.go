package local

import (
	"cmp"
	"crypto/rsa"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
)

// keys is Salt's own cryptography towards the minion. Anybody on the host can
// connect, but the keys are sent only under the minion's public key.
type keys struct {
	id          string
	anyID       bool // a deltaproxy signs in under each of its ids, with one key
	private     *rsa.PrivateKey
	publishPort int

	mu          sync.Mutex
	session     session
	jobKeyGiven bool
	signing     string
	serial      int64
	first       time.Time // of the sign-ins
}

type session struct {
	master *salt.Master // has the job key
	key    salt.Key
	holder *rsa.PublicKey // who has been sent them; nil if nobody
}

func (k *keys) newSession() session {
	return session{master: salt.NewMaster(k.private), key: salt.NewKey()}
}

// signIn returns the answer to send, if any, and why it is not an acceptance.
func (k *keys) signIn(envelope salt.Envelope, minion minionconf.Minion) ([]byte, error) {
	in, err := envelope.SignIn()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(minion.PKIDir(), "minion.pub")
	own, err := readPublicKey(path)
	k.mu.Lock()
	defer k.mu.Unlock()
	decline := func(pending bool, why error) ([]byte, error) {
		reply, err := k.session.master.Decline(in, pending)
		return reply, errors.Join(why, err)
	}
	switch {
	case err != nil:
		return decline(true, fault.New("run the shim as root, or as the minion's user", "read the minion's public key: %w", err))
	case !own.Equal(in.Key):
		return decline(false, fault.New("give a second minion a shim of its own", "a local program signed in with a key that is not %s", path))
	case in.ID != k.id && !k.anyID:
		return decline(true, fault.New("restart the minion, so that it reads the id that join wrote; a deltaproxy needs --mandate proxies",
			"the minion calls itself %.80q, and is enrolled as %q", in.ID, k.id))
	}
	if k.session.holder != nil && !k.session.holder.Equal(own) { // the old key is served no more
		k.session = k.newSession()
	}
	k.session.holder, k.jobKeyGiven = own, true
	k.signing = minion.Settings["signing_algorithm"].Text
	k.first = cmp.Or(k.first, time.Now())
	return k.session.master.Accept(in, k.session.key, k.publishPort)
}

func readPublicKey(path string) (*rsa.PublicKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return salt.ParsePublicKey(text)
}

func (k *keys) current() session {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.session
}

func (k *keys) firstSignIn() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return cmp.Or(k.first, time.Now())
}

// changeJobKey leaves a job key that nobody has, so that the minion must sign in to read the next job.
func (k *keys) changeJobKey() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.jobKeyGiven {
		k.session.master, k.jobKeyGiven = salt.NewMaster(k.private), false
	}
}

func (k *keys) packJob(load salt.Map) ([]byte, error) {
	k.mu.Lock()
	k.serial = max(k.serial+1, time.Now().UnixMicro())
	master, serial, algos := k.session.master, k.serial, salt.Algos{Sig: k.signing}
	k.mu.Unlock()
	return master.Job(load, serial, algos)
}
