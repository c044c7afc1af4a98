package seal

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
)

// SignRSA signs with a minion's own key. Salt never uses PSS, so nothing that
// a minion signs for Salt can pass for this, nor the reverse.
func SignRSA(key *rsa.PrivateKey, label Label, msg []byte) ([]byte, error) {
	return rsa.SignPSS(rand.Reader, key, crypto.SHA256, digest(label, msg), &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash})
}

// VerifyRSA reverses SignRSA.
func VerifyRSA(key *rsa.PublicKey, label Label, msg, sig []byte) error {
	if rsa.VerifyPSS(key, crypto.SHA256, digest(label, msg), sig, nil) != nil {
		return ErrForged
	}
	return nil
}
