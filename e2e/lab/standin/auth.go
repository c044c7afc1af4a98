package standin

import (
	"crypto/rsa"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/saltgate/saltgate/internal/salt"
)

var errID = errors.New("the id is not valid, or not the envelope's")

func (m *master) signIn(e salt.Envelope) ([]byte, error) {
	in, err := e.SignIn()
	if err != nil {
		return nil, err
	}
	if !validID(in.ID) {
		return m.wire.Decline(in, false)
	}
	state, err := m.fileKey(in)
	if err != nil {
		return nil, err
	}
	act := map[string]string{accepted: "accept", pending: "pend", rejected: "reject", denied: "denied"}[state]
	m.fire("salt/auth", dict(field("result", salt.Bool(state == accepted || state == pending)),
		text("act", act), text("id", in.ID), text("pub", string(salt.PublicPEM(in.Key)))))
	if state != accepted {
		return m.wire.Decline(in, state == pending)
	}
	session, err := m.session(in.ID)
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(m.PublishAddr)
	number, _ := strconv.Atoi(port)
	return m.wire.Accept(in, session, number)
}

// fileKey returns the directory in which the key lies, and files a new one.
func (m *master) fileKey(in salt.SignIn) (string, error) {
	path := func(state string) string { return filepath.Join(m.PKIDir, state, in.ID) }
	if exists(path(rejected)) {
		return rejected, nil
	}
	state := pending
	if m.Options.Bool("auto_accept", false) {
		state = accepted
	}
	// In this order, a key that salt-key is just moving is still found.
	held := pending
	key, _ := readPublicKey(path(pending))
	if taken, err := readPublicKey(path(accepted)); err == nil {
		held, key = accepted, taken
	}
	if key != nil {
		if key.Equal(in.Key) {
			return held, nil
		}
		state = denied
	}
	return state, writeFile(path(state), salt.PublicPEM(in.Key))
}

// session returns a request key, which outlives the master as Salt's does.
func (m *master) session(id string) (salt.Key, error) {
	path := filepath.Join(m.CacheDir, "sessions", id)
	if stored, err := os.ReadFile(path); err == nil {
		return salt.ParseKey(stored)
	}
	key := salt.NewKey()
	return key, writeFile(path, key.Text())
}

// open decrypts a request, and returns it with its sender's accepted key.
func (m *master) open(e salt.Envelope) (r salt.Request, key *rsa.PublicKey, err error) {
	if !validID(e.ID) {
		return r, nil, errID
	}
	session, err := m.session(e.ID)
	if err != nil {
		return r, nil, err
	}
	r, err = m.wire.Open(e, session)
	if err != nil {
		return r, nil, err
	}
	if r.Load.Get("id").Text() != e.ID {
		return r, nil, errID
	}
	key, err = readPublicKey(filepath.Join(m.KeyDir, e.ID))
	if err == nil && !r.SignedBy(key) {
		err = errors.New("tok is not of the accepted key")
	}
	return r, key, err
}
