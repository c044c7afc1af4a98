package identity

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

// The files of an identity. CertFile is written last, so it marks a whole one.
const (
	KeyFile     = "key.pem"
	NextKeyFile = "key.next.pem" // exists while the key is being changed
	CertFile    = "cert.pem"
	RootFile    = "root.pem"
	infoFile    = "identity.json"
	ReachedFile = "reached.json" // the addresses that have worked
)

// KeepSpares mends the files of the identity in dir that a power cut has left empty, and keeps copies for the next.
func KeepSpares(dir string, log *slog.Logger) {
	if statedir.CheckOwner(dir) == nil { // root must not leave a file that the part cannot read
		statedir.KeepSpares(log, dir, KeyFile, CertFile, RootFile, infoFile, ReachedFile)
	}
}

// ErrNone means that a directory holds no identity.
var ErrNone = errors.New("holds no identity")

// Addresses says where the other parts are. A minion is told only URLs.
type Addresses struct {
	URLs []string `json:"urls,omitempty" msgpack:"u,omitempty"`
	CA   []string `json:"ca,omitempty" msgpack:"c,omitempty"`
	NATS []string `json:"nats,omitempty" msgpack:"n,omitempty"`
}

// Credential is what a part needs to be itself. It is never changed in place.
type Credential struct {
	Name      Name
	Trust     *Trust
	Key       *ecdsa.PrivateKey
	Chain     []*x509.Certificate
	Addresses Addresses
	Enrolled  time.Time // no job from before this is for the holder
	Login     string    // for a NATS cluster, and as secret as Key; an identity from an earlier release has none
}

type info struct {
	statedir.Format
	Addresses
	Realm    string    `json:"realm"`
	Enrolled time.Time `json:"enrolled"`
	Login    string    `json:"login,omitempty"`
	LoginFor string    `json:"login_for,omitempty"` // the serial of the certificate that it came with
}

// TLS returns the credential for a handshake.
func (c *Credential) TLS() *tls.Certificate {
	return &tls.Certificate{Certificate: RawChain(c.Chain), PrivateKey: c.Key, Leaf: c.Chain[0]}
}

// Lifetime is the time from the certificate's issue to its expiry.
func (c *Credential) Lifetime() time.Duration {
	return c.Chain[0].NotAfter.Sub(c.Chain[0].NotBefore) - Backdate
}

// RenewAt is a third into the certificate's life, plus up to a twelfth. The
// random serial number supplies the jitter, so a restart does not move it.
func (c *Credential) RenewAt() time.Time {
	leaf, life := c.Chain[0], c.Lifetime()
	serial := leaf.SerialNumber.FillBytes(make([]byte, 32))
	return leaf.NotBefore.Add(Backdate + life/3 + life/12/256*time.Duration(serial[31]))
}

// LacksLogin reports whether the holder must renew before it can log in to a NATS cluster.
func (c *Credential) LacksLogin() bool { return c.Name.Role.HasLogin() && c.Login == "" }

// WithLogin returns a copy that logs in to NATS as somebody else.
func (c *Credential) WithLogin(login string) *Credential {
	other := *c
	other.Login = login
	return &other
}

// Save stores everything but the key.
func (c *Credential) Save(dir string) error {
	if err := statedir.Write(filepath.Join(dir, RootFile), ChainPEM(c.Trust.Root), 0o644); err != nil {
		return err
	}
	in := info{Format: statedir.Current, Addresses: c.Addresses, Realm: c.Trust.Realm, Enrolled: c.Enrolled}
	if c.Login != "" {
		in.Login, in.LoginFor = c.Login, c.Chain[0].SerialNumber.Text(16)
	}
	if err := statedir.WriteJSON(filepath.Join(dir, infoFile), in); err != nil {
		return err
	}
	return statedir.Write(filepath.Join(dir, CertFile), ChainPEM(c.Chain...), 0o644)
}

// EnsureKey returns the key in the named file of dir, which it first creates
// if need be. A key is on disk before any CA hears of it.
func EnsureKey(dir, file string) (*ecdsa.PrivateKey, error) {
	path := filepath.Join(dir, file)
	key, err := ReadKey(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := statedir.Make(dir); err != nil {
		return nil, err
	}
	key, err = NewKey()
	if err != nil {
		return nil, err
	}
	text, err := KeyPEM(key)
	if err != nil {
		return nil, err
	}
	return key, statedir.Write(path, text, 0o600)
}

// Load reads the identity in dir. An expired one loads, so that it can renew.
func Load(dir string) (*Credential, error) {
	chain, err := ReadChain(filepath.Join(dir, CertFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s %w", dir, ErrNone)
	case errors.Is(err, fs.ErrPermission):
		return nil, fault.WithHint(err, "run this as the user who owns "+dir)
	}
	c := &Credential{Chain: chain}
	if err == nil {
		err = c.loadRest(dir)
	}
	if err != nil {
		return nil, fault.New("restore the directory, or empty it and enrol with a new token", "the identity in %s is unusable: %w", dir, err)
	}
	return c, nil
}

func (c *Credential) loadRest(dir string) error {
	root, err := ReadChain(filepath.Join(dir, RootFile))
	if err != nil {
		return err
	}
	in, err := statedir.ReadJSON[info](filepath.Join(dir, infoFile))
	if err != nil {
		return err
	}
	c.Trust, c.Addresses, c.Enrolled = &Trust{Root: root[0], Realm: in.Realm}, in.Addresses, in.Enrolled
	if in.LoginFor == c.Chain[0].SerialNumber.Text(16) { // NATS may refuse another certificate's, so the holder gets a new one
		c.Login = in.Login
	}
	c.Name, err = c.Trust.Issued(c.Chain)
	if err != nil {
		return err
	}
	// A change of key may have stopped between the certificate and the rename.
	for _, file := range []string{NextKeyFile, KeyFile} {
		c.Key, err = ReadKey(filepath.Join(dir, file))
		if err == nil && c.Key.PublicKey.Equal(c.Chain[0].PublicKey) {
			return nil
		}
	}
	return errors.Join(fmt.Errorf("%s is not the key of %s", KeyFile, CertFile), err)
}

// Holder keeps a running part's credential in step with its directory, which
// another process may renew or give a new key.
type Holder struct {
	Dir string

	reloading sync.Mutex
	current   atomic.Pointer[Credential]
}

// Hold loads the identity in dir, which must have the role.
func Hold(dir string, role Role) (*Holder, error) {
	c, err := Load(dir)
	if err != nil {
		return nil, err
	}
	if c.Name.Role != role {
		return nil, fault.New("give each part a --dir of its own", "%s belongs to %s, not to %s", dir, c.Name, role.WithArticle())
	}
	h := &Holder{Dir: dir}
	h.current.Store(c)
	return h, nil
}

// Fixed returns a holder with no directory.
func Fixed(c *Credential) *Holder {
	h := &Holder{}
	h.current.Store(c)
	return h
}

// Current returns the credential. It is a Source.
func (h *Holder) Current() *Credential { return h.current.Load() }

// Reload reads the directory again. On an error the old credential stays.
func (h *Holder) Reload() error {
	if h.Dir == "" {
		return nil
	}
	h.reloading.Lock()
	defer h.reloading.Unlock()
	c, err := Load(h.Dir)
	if err != nil {
		return err
	}
	old := h.Current()
	if c.Name != old.Name || c.Trust.Realm != old.Trust.Realm || !c.Trust.Root.Equal(old.Trust.Root) {
		return fault.New("restart this process", "%s now holds another identity: %s", h.Dir, c.Name)
	}
	c.Trust = old.Trust
	h.current.Store(c)
	return nil
}
