// Package ca enrols, renews and revokes the other parts, and is the only
// writer of the roster and of the fleets' manifests.
//
// A Dir is the CA's directory, and what commands do to it with no CA running. Serve starts the components in
// internal/, and wiring.go connects them.
package ca

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

// What a CA's directory holds. settingsFile is written last, and marks a whole CA.
const (
	rootFile     = "ca/root.pem"
	rootKeyFile  = "ca/root.key"
	signerFile   = "ca/signer.pem"  // certificate and key together, so that they change at once
	requestFile  = "ca/request.pem" // the same for an intermediate that another CA has yet to sign
	storeKeyFile = "ca/store.key"
	settingsFile = "ca/ca.json"
	journalDir   = "journal"
	inboxDir     = "inbox"
	natsDir      = "nats"
	shimsDir     = "shims"
	adminDir     = "admin"
)

// ErrNone means that a directory holds no CA.
var ErrNone = errors.New("holds no CA")

// Dir is the directory of a CA, and the password of its keys if they have one.
type Dir struct {
	Path     string
	Password string
}

type settings struct {
	statedir.Format
	identity.Addresses        // as last served, for certificates that are issued offline
	Realm              string `json:"realm"`
}

func (d Dir) file(name string) string { return filepath.Join(d.Path, filepath.FromSlash(name)) }

// AdminDir is where the CA's own host keeps an admin's identity.
func (d Dir) AdminDir() string { return d.file(adminDir) }

// LocalDir is where a part that runs in the CA's process keeps its identity.
func (d Dir) LocalDir(role identity.Role) string { return d.file(string(role)) }

func (d Dir) settings() (settings, error) {
	s, err := statedir.ReadJSON[settings](d.file(settingsFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = fault.New("pass the CA's --dir, or create one with `saltgate up` or `saltgate ca init`", "%s %w", d.Path, ErrNone)
	}
	return s, fault.WithHint(err, "run this as the user who owns "+d.Path)
}

// KeepSpares mends the settings if a power cut has left them empty, and keeps a copy for the next. The keys are
// written once, and have the backup.
func (d Dir) KeepSpares(log *slog.Logger) {
	if statedir.CheckOwner(d.Path) == nil {
		statedir.KeepSpares(log, d.Path, settingsFile)
	}
}

// Trust returns the CA's root. It needs no password.
func (d Dir) Trust() (*identity.Trust, error) {
	s, err := d.settings()
	if err != nil {
		return nil, err
	}
	root, err := identity.ReadChain(d.file(rootFile))
	if err != nil {
		return nil, err
	}
	return &identity.Trust{Root: root[0], Realm: s.Realm}, nil
}

// RouteSecret is the password among the nodes of a NATS cluster.
func (d Dir) RouteSecret() (string, error) {
	key, err := d.storeKey()
	secret := key.Derive("nats routes", nil)
	return fmt.Sprintf("%x", secret[:]), err
}

// NATSAccounts signs the logins of a NATS cluster.
func (d Dir) NATSAccounts() (*natsd.Accounts, error) {
	key, err := d.storeKey()
	if err != nil {
		return nil, err
	}
	return natsd.NewAccounts(key), nil
}

// storeKey encrypts the secrets in stored records.
func (d Dir) storeKey() (seal.Secret, error) {
	if _, err := d.settings(); err != nil {
		return seal.Secret{}, err
	}
	key, err := d.ecKey(storeKeyFile)
	if err != nil {
		return seal.Secret{}, err
	}
	return seal.SecretOf(key, "ca store"), nil
}

func (d Dir) signer(trust *identity.Trust) (record.Signer, error) {
	chain, err := identity.ReadChain(d.file(signerFile))
	if err != nil {
		return record.Signer{}, err
	}
	key, err := readKey(d.file(signerFile), d.Password)
	if err != nil {
		return record.Signer{}, err
	}
	if _, err := trust.Signer(chain[0].Raw); err != nil || !certifies(chain[0], key) {
		return record.Signer{}, fault.New(
			"restore it, or make a new one with `saltgate ca rotate`",
			"%s is not a signer of this CA",
			d.file(signerFile),
		)
	}
	return record.Signer{Cert: chain[0], Key: key}, nil
}

func (d Dir) issuer(trust *identity.Trust, lifetime time.Duration) (*signing.Issuer, error) {
	signer, err := d.signer(trust)
	if err != nil {
		return nil, err
	}
	return signing.NewIssuer(signer, trust, lifetime)
}

func (d Dir) journal() store.Journal { return store.Journal(d.file(journalDir)) }
