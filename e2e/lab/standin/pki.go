package standin

import (
	"crypto/rsa"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/saltgate/saltgate/internal/salt"
)

// The directories of a master's pki_dir.
const (
	accepted = "minions"
	pending  = "minions_pre"
	rejected = "minions_rejected"
	denied   = "minions_denied"
)

func keyDirs() []string { return []string{accepted, pending, rejected, denied} }

func validID(id string) bool { return filepath.IsLocal(id) && !strings.ContainsAny(id, "/\\\x00") }

// writeFile never lets a reader see half a file.
func writeFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".new")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

// ownKey reads name.pem, and makes it and name.pub at the first start.
func ownKey(dir, name string) (*rsa.PrivateKey, error) {
	path := filepath.Join(dir, name)
	lock := flock.New(path + ".lock") // the daemon and salt-call may start together
	if err := errors.Join(os.MkdirAll(dir, 0o700), lock.Lock()); err != nil {
		return nil, err
	}
	defer lock.Close()
	pem, err := os.ReadFile(path + ".pem")
	if errors.Is(err, fs.ErrNotExist) {
		pem, err = salt.NewRSAKey()
		if err == nil {
			err = writeFile(path+".pem", pem)
		}
	}
	if err != nil {
		return nil, err
	}
	key, err := salt.ParsePrivateKey(pem)
	if err != nil || exists(path+".pub") {
		return key, err
	}
	return key, writeFile(path+".pub", append(salt.PublicPEM(&key.PublicKey), '\n'))
}

func readPublicKey(path string) (*rsa.PublicKey, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return salt.ParsePublicKey(pem)
}

// finger is empty for a missing file, as Salt's is.
func finger(path string) string {
	pem, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	return salt.Finger(pem)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// keyIDs lists a directory of keys. Like Salt, it skips hidden files.
func keyIDs(pki, state string) (ids []string) {
	entries, _ := os.ReadDir(filepath.Join(pki, state))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && !entry.IsDir() {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}
