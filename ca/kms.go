package ca

import (
	"context"
	"crypto"
	"encoding/pem"
	"io"
	"slices"
	"strings"

	"go.step.sm/crypto/kms"
	"go.step.sm/crypto/kms/apiv1"
	_ "go.step.sm/crypto/kms/awskms" // each other driver would bring its cloud's whole SDK

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// NoKMS stands in a KMS key's place, to move the signing key to the CA's directory.
const NoKMS = "none"

// kmsBlock is the type of the PEM block that names a key in a KMS.
const kmsBlock = "KMS KEY URI"

func isInKMS(block *pem.Block) bool { return block.Type == kmsBlock }

// kmsKey signs by a call to a KMS.
type kmsKey struct {
	crypto.Signer
	uri string
}

// CheckKMSKey reports what is wrong with the way in which a key in a KMS is named.
func CheckKMSKey(uri string) error {
	if uri != NoKMS && (!strings.HasPrefix(uri, "awskms:") || !strings.Contains(uri, "key-id=")) {
		return fault.New("write it like 'awskms:key-id=ID;region=eu-west-1'", "%.80q names no key of AWS KMS", uri)
	}
	return nil
}

const kmsHint = "check the key's id and region, that this host reaches the KMS, and that its AWS role has kms:GetPublicKey and kms:Sign"

// Sign gives the KMS's errors a next step.
func (k kmsKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	signature, err := k.Signer.Sign(random, digest, opts)
	return signature, fault.WithHint(err, kmsHint)
}

func openKMSKey(uri string) (crypto.Signer, error) {
	manager, err := kms.New(context.Background(), apiv1.Options{URI: uri})
	if err != nil {
		return nil, fault.New(kmsHint, "open the KMS: %w", err)
	}
	signer, err := manager.CreateSigner(&apiv1.CreateSignerRequest{SigningKey: uri})
	if err != nil {
		return nil, fault.New(kmsHint, "open the key in the KMS: %w", err)
	}
	if seal.PublicKeyOf(signer.Public()) == nil {
		return nil, fault.New("make one of the spec ECC_NIST_P256, for signing", "the key in the KMS is not P-256")
	}
	return kmsKey{signer, uri}, nil
}

// nextSigningKey returns the key that uri names, or a new one. It does not take the key out of a KMS unasked.
func (d Dir) nextSigningKey(uri string) (crypto.Signer, error) {
	if uri != "" && uri != NoKMS {
		return openKMSKey(uri)
	}
	current, _ := identity.ReadPEM(d.file(signerFile)) // a new CA has none
	if uri == "" && slices.ContainsFunc(current, isInKMS) {
		return nil, fault.New("pass --kms-key with that key or another, or with none to keep one on this host", "the signing key is in a KMS")
	}
	return identity.NewKey()
}
