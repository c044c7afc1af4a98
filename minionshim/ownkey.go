package minionshim

import (
	"crypto/rsa"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/salt"
)

// ownKey reads the minion's own key. With create, it makes one for a minion that
// has never run, as Salt would.
func ownKey(pkiDir string, create bool) (*rsa.PrivateKey, error) {
	path := filepath.Join(pkiDir, "minion.pem")
	text, err := os.ReadFile(path)
	if create && errors.Is(err, fs.ErrNotExist) {
		text, err = makeOwnKey(path)
	}
	if err != nil {
		return nil, fault.New("run this as root, with the --minion-config of a minion that has run", "read the minion's key: %w", err)
	}
	key, err := salt.ParsePrivateKey(text)
	if err != nil {
		return nil, fault.New("use a token", "%s: %w", path, err)
	}
	return key, nil
}

func makeOwnKey(path string) ([]byte, error) {
	dir := filepath.Dir(path)
	err := errors.Join(
		os.MkdirAll(filepath.Dir(dir), 0o755), //nolint:gosec // a master's directory may lie beside it
		os.MkdirAll(dir, 0o700),
	)
	if err != nil {
		return nil, err
	}
	text, err := salt.NewRSAKey()
	if err != nil {
		return nil, err
	}
	key, err := salt.ParsePrivateKey(text)
	if err == nil { // first, as Salt takes the private half for the sign of both
		err = statedir.Write(filepath.Join(dir, "minion.pub"), append(salt.PublicPEM(&key.PublicKey), '\n'), 0o644)
	}
	if err == nil {
		err = statedir.Write(path, text, 0o400)
	}
	return text, err
}

func fingerOf(key *rsa.PrivateKey) string { return salt.Finger(salt.PublicPEM(&key.PublicKey)) }
