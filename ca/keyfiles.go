package ca

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"go.step.sm/crypto/pemutil"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func (d Dir) ecKey(name string) (*ecdsa.PrivateKey, error) {
	key, err := readKey(d.file(name), d.Password)
	if err != nil {
		return nil, err
	}
	ec, ok := key.(*ecdsa.PrivateKey)
	if !ok || seal.PublicKeyOf(key.Public()) == nil {
		return nil, fault.New("restore it from a backup", "%s holds no P-256 key", d.file(name))
	}
	return ec, nil
}

func readKey(path, password string) (crypto.Signer, error) {
	blocks, err := identity.ReadPEM(path)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		if block.Type == kmsBlock {
			return openKMSKey(string(block.Bytes))
		}
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		var options []pemutil.Options
		if isEncrypted(block) {
			if password == "" {
				return nil, fault.New("pass its password with --password-file", "%s is encrypted", path)
			}
			options = append(options, pemutil.WithPassword([]byte(password)))
		}
		parsed, err := pemutil.Parse(pem.EncodeToMemory(block), options...)
		if key, ok := parsed.(crypto.Signer); ok && err == nil {
			return key, nil
		}
		return nil, fault.New("check the password and the file", "cannot open the key in %s", path)
	}
	return nil, fmt.Errorf("%s holds no private key", path)
}

func isEncrypted(block *pem.Block) bool {
	return strings.HasPrefix(block.Type, "ENCRYPTED") || block.Headers["Proc-Type"] != ""
}

// encryptKeys encrypts each key that lies in clear although the CA has a password, and returns their files.
// The caller has opened the store's key, so the password is that of any key that is encrypted already.
func (d Dir) encryptKeys() (encrypted []string, err error) {
	if d.Password == "" {
		return nil, nil
	}
	for _, name := range []string{storeKeyFile, signerFile, rootKeyFile} {
		blocks, err := identity.ReadPEM(d.file(name))
		if errors.Is(err, fs.ErrNotExist) { // the root's key may be kept offline
			continue
		}
		if err != nil {
			return encrypted, err
		}
		if slices.ContainsFunc(blocks, isEncrypted) || slices.ContainsFunc(blocks, isInKMS) {
			continue
		}
		key, err := d.ecKey(name)
		if err != nil {
			return encrypted, err
		}
		var certs []*x509.Certificate
		if name == signerFile {
			certs, err = identity.ReadChain(d.file(name))
		}
		if err != nil {
			return encrypted, err
		}
		if err := d.writeKey(name, key, certs...); err != nil {
			return encrypted, err
		}
		encrypted = append(encrypted, d.file(name))
	}
	return encrypted, nil
}

// keyPEM returns a key as the directory holds it. Of one in a KMS, that is only its name.
func (d Dir) keyPEM(key crypto.Signer) ([]byte, error) {
	if remote, ok := key.(kmsKey); ok {
		return pem.EncodeToMemory(&pem.Block{Type: kmsBlock, Bytes: []byte(remote.uri)}), nil
	}
	options := []pemutil.Options{pemutil.WithPKCS8(true)}
	if d.Password != "" {
		options = append(options, pemutil.WithPassword([]byte(d.Password)))
	}
	block, err := pemutil.Serialize(key, options...)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(block), nil
}

func (d Dir) writeKey(name string, key crypto.Signer, certs ...*x509.Certificate) error {
	text, err := d.keyPEM(key)
	if err != nil {
		return err
	}
	return statedir.Write(d.file(name), append(identity.ChainPEM(certs...), text...), 0o600)
}

// certifies reports whether cert is for key, and that is P-256.
func certifies(cert *x509.Certificate, key crypto.Signer) bool {
	public := seal.PublicKeyOf(key.Public())
	return public != nil && public.Equal(seal.PublicKeyOf(cert.PublicKey))
}
