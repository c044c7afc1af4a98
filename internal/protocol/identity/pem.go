package identity

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/saltgate/saltgate/internal/base/textfile"
)

// NewKey returns an identity key. All are P-256.
func NewKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewRequest returns a certificate request for key. It names nobody: the CA
// sets all names.
func NewRequest(key *ecdsa.PrivateKey) ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
}

// KeyPEM writes key as PKCS #8.
func KeyPEM(key *ecdsa.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ReadKey reads an unencrypted P-256 key, in either of its usual forms.
func ReadKey(path string) (*ecdsa.PrivateKey, error) {
	blocks, err := ReadPEM(path)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		key, ok := parsed.(*ecdsa.PrivateKey)
		if !ok {
			key, _ = x509.ParseECPrivateKey(block.Bytes)
		}
		if key != nil && key.Curve == elliptic.P256() {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s holds no unencrypted P-256 private key", path)
}

// ReadPEM returns the blocks of a PEM file.
func ReadPEM(path string) ([]*pem.Block, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	var blocks []*pem.Block
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s is not a PEM file", path)
	}
	return blocks, nil
}

// ChainPEM writes certificates, in order.
func ChainPEM(chain ...*x509.Certificate) []byte {
	var text []byte
	for _, cert := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return text
}

// ReadChain returns the certificates of a PEM file: at least one.
func ReadChain(path string) ([]*x509.Certificate, error) {
	blocks, err := ReadPEM(path)
	if err != nil {
		return nil, err
	}
	var ders [][]byte
	for _, block := range blocks {
		if block.Type == "CERTIFICATE" {
			ders = append(ders, block.Bytes)
		}
	}
	chain, err := ParseChain(ders)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return chain, nil
}

// ParseChain parses at least one certificate.
func ParseChain(ders [][]byte) ([]*x509.Certificate, error) {
	chain, err := x509.ParseCertificates(bytes.Join(ders, nil))
	if err == nil && len(chain) == 0 {
		err = errors.New("no certificate found")
	}
	return chain, err
}

// RawChain is the reverse of ParseChain.
func RawChain(chain []*x509.Certificate) [][]byte {
	ders := make([][]byte, len(chain))
	for i, cert := range chain {
		ders[i] = cert.Raw
	}
	return ders
}
