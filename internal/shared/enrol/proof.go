package enrol

import (
	"context"
	"crypto/rsa"
	"encoding/hex"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/textfile"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/metadata"
)

// Pin returns a token with no secret, which only says which CA to trust. With no
// realm, any installation under that root will do.
func Pin(root, realm string) (t Token, err error) {
	sum, err := hex.DecodeString(strings.NewReplacer(":", "", `"`, "", "'", "").Replace(strings.TrimSpace(root)))
	if err != nil || len(sum) != len(t.Root) {
		return t, fault.New("pass the output of `saltgate ca fingerprint` as --root", "%.80q is not a root's fingerprint", root)
	}
	return Token{Root: [len(t.Root)]byte(sum), Realm: realm}, nil
}

// Application is a request to join that a Proof completes.
type Application struct {
	caapi.JoinRequest
	client caapi.Client
	key    seal.PublicKey
}

// Challenge asks the CA for one, and returns what to sign and for which STS.
func (p *Application) Challenge(ctx context.Context) (binding, sts string, err error) {
	c, err := caapi.NewChallenge.Call(ctx, p.client, caapi.None{})
	p.Nonce = c.Nonce
	return caapi.Binding(c.Nonce, p.key), c.STS, err
}

// Proof stands in for a token's secret. It is made anew for each try.
type Proof func(context.Context, *Application) error

// Document proves by the EC2 instance's identity document.
func Document(service metadata.Service) Proof {
	return func(ctx context.Context, p *Application) (err error) {
		p.AWS = &caapi.AWSProof{}
		p.AWS.Document, p.AWS.Signature, err = service.AWS(ctx)
		return err
	}
}

// JWT proves by an identity token.
func JWT(get func(context.Context) (string, error)) Proof {
	return func(ctx context.Context, p *Application) (err error) {
		p.JWT, err = get(ctx)
		return err
	}
}

// JWTFile proves by the token in a file, which its issuer may replace meanwhile.
func JWTFile(path string) Proof {
	return JWT(func(context.Context) (string, error) {
		text, err := textfile.Read(path)
		token := strings.TrimSpace(string(text))
		if err == nil && token == "" {
			return "", final{fault.New("check --jwt-file", "%s is empty", path)}
		}
		if err != nil {
			return "", final{fault.WithHint(err, "check --jwt-file")}
		}
		return token, nil
	})
}

// final marks a failure on this host that waiting will not mend.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// MinionKey proves by the salt-minion's own key.
func MinionKey(key *rsa.PrivateKey, claim caapi.MinionProof) Proof {
	return func(ctx context.Context, p *Application) error {
		binding, _, err := p.Challenge(ctx)
		if err != nil {
			return err
		}
		p.Minion = new(claim)
		return p.Minion.Sign(key, binding)
	}
}

// Rehearse asks with a key that it throws away, for a Proof that is a dry run.
func (r Request) Rehearse(ctx context.Context) (err error) {
	cred := &identity.Credential{}
	cred.Key, err = identity.NewKey()
	if err == nil {
		_, err = r.obtain(ctx, cred)
	}
	return err
}
