// Package enrol gets a part its certificate and keeps it fresh. Every step can
// be repeated, so a crash or a lost reply strands nobody.
package enrol

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// Request is one enrolment.
type Request struct {
	Dir   string
	Token Token
	Role  identity.Role
	ID    string
	Route caapi.Route
	Wait  time.Duration // how long to keep trying a CA that cannot be reached
	Log   *slog.Logger

	Proof     Proof // if set, Token is only a Pin, and the CA may choose the id
	Impatient bool  // caapi.ErrWaiting ends it at once
}

// Enrol trades the token or proof for a certificate, and stores it in Dir.
func (r Request) Enrol(ctx context.Context) error {
	if r.Proof == nil && r.Token.Role != r.Role {
		return fault.New(
			"make one with `saltgate ca token --role "+string(r.Role)+"`",
			"the token is for %s, not %s",
			r.Token.Role.WithArticle(), r.Role.WithArticle(),
		)
	}
	if err := identity.CheckID(r.ID); r.Proof == nil && err != nil {
		return err
	}
	if err := statedir.Make(r.Dir); err != nil {
		return err
	}
	unlock, err := statedir.Lock(ctx, r.Dir, "identity")
	if err != nil {
		return err
	}
	defer unlock()
	cred := &identity.Credential{}
	cred.Key, err = identity.EnsureKey(r.Dir, identity.KeyFile)
	if err != nil {
		return err
	}
	grant, err := r.obtain(ctx, cred)
	if err != nil {
		return err
	}
	if err := statedir.RemoveSpares(r.Dir); err != nil { // they may be of another identity
		return err
	}
	return Accept(r.Dir, *cred, grant)
}

// obtain asks for a certificate for cred's key, and sets its trust.
func (r Request) obtain(ctx context.Context, cred *identity.Credential) (caapi.Grant, error) {
	csr, err := identity.NewRequest(cred.Key)
	if err != nil {
		return caapi.Grant{}, err
	}
	client := caapi.Client{Route: r.Route, TLS: r.Token.pinnedTLS(&cred.Trust)}
	deadline := time.Now().Add(r.Wait)
	backoff := retry.Backoff{Min: 500 * time.Millisecond, Max: 5 * time.Second}
	for {
		grant, err := r.ask(ctx, client, csr, seal.PublicKeyOf(cred.Key.Public()))
		if err == nil {
			return grant, nil
		}
		if lasting(err) || time.Now().After(deadline) || r.Impatient && errors.Is(err, caapi.ErrWaiting) {
			if r.ID == "" {
				return grant, fmt.Errorf("enrol: %w", err)
			}
			return grant, fmt.Errorf("enrol %q: %w", r.ID, err)
		}
		r.Log.Warn("cannot enrol yet", fault.Attr(err))
		backoff.Wait(ctx)
		if ctx.Err() != nil {
			return grant, err
		}
	}
}

func (r Request) ask(ctx context.Context, client caapi.Client, csr []byte, key seal.PublicKey) (caapi.Grant, error) {
	if r.Proof == nil {
		return caapi.Enrol.Call(ctx, client, caapi.EnrolRequest{Secret: r.Token.Secret, Role: r.Role, ID: r.ID, CSR: csr})
	}
	application := Application{caapi.JoinRequest{Role: r.Role, CSR: csr}, client, key}
	if err := r.Proof(ctx, &application); err != nil {
		return caapi.Grant{}, err
	}
	return caapi.Join.Call(ctx, client, application.JoinRequest)
}

func lasting(err error) bool {
	_, local := errors.AsType[final](err)
	return local || errors.Is(err, caapi.ErrRefused) || errors.Is(err, tunnel.ErrNotGateway) ||
		errors.Is(err, identity.ErrForeign) || errors.Is(err, identity.ErrClock)
}

// pinnedTLS accepts only the CA under the token's root, which it puts in trust.
func (t Token) pinnedTLS(trust **identity.Trust) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks against the pinned root
		VerifyConnection: func(state tls.ConnectionState) error {
			root := state.PeerCertificates[len(state.PeerCertificates)-1]
			switch {
			case sha256.Sum256(root.Raw) == t.Root:
			case t.Secret == nil:
				return fault.New("check --root against `saltgate ca fingerprint`, and the address",
					"the certificate at that address was %w: its root is %s", identity.ErrForeign, identity.Fingerprint(root))
			default:
				return fault.New("check that the token and the address belong to one installation",
					"the token was %w, whose root is %s", identity.ErrForeign, identity.Fingerprint(root))
			}
			*trust = &identity.Trust{Root: root, Realm: cmp.Or(t.Realm, identity.RealmOf(state.PeerCertificates))}
			return t.verifyCA(*trust, state.PeerCertificates)
		},
	}
}

func (t Token) verifyCA(trust *identity.Trust, chain []*x509.Certificate) (err error) {
	if t.Role == identity.Minion && t.Made != 0 {
		_, err = trust.VerifySince(chain, identity.CA, time.Unix(t.Made, 0))
	} else {
		_, err = trust.Verify(chain, identity.CA, time.Now())
	}
	return err
}

// Accept checks a grant against cred's trust and key, and stores it in dir.
func Accept(dir string, cred identity.Credential, grant caapi.Grant) (err error) {
	cred.Chain, err = identity.ParseChain(grant.Chain)
	if err != nil {
		return err
	}
	_, err = cred.Trust.Issued(cred.Chain)
	if err != nil {
		return err
	}
	if cred.Key != nil && !cred.Key.PublicKey.Equal(cred.Chain[0].PublicKey) {
		return errors.New("the CA certified another key")
	}
	cred.Addresses, cred.Enrolled = grant.Addresses, grant.Enrolled
	if cred.Key != nil { // files that travel without their key hold no secret, and the holder renews to get its login
		cred.Login = grant.Login
	}
	return cred.Save(dir)
}

// Service is a gateway's, a bridge's or a person's way to its identity.
type Service struct {
	Dir   string
	Role  identity.Role
	Token string   // ignored once Dir holds an identity
	ID    string   // used if the token names none
	CA    []string // overrides the addresses that the CA gave
	Log   *slog.Logger
	// Dialer reaches the gateways, for those who come through them.
	Dialer tunnel.Dialer

	Proof       Proof // in place of Token
	Root, Realm string
}

// Open returns the keeper of the service's identity, and enrols it if need be.
func (s Service) Open(ctx context.Context) (*Keeper, error) {
	identity.KeepSpares(s.Dir, s.Log)
	keeper, err := s.hold()
	if err == nil && s.Proof != nil {
		var isRemoved bool
		isRemoved, err = keeper.DiscardIfRemoved(ctx)
		if isRemoved && err == nil {
			keeper, err = s.hold()
		}
	}
	if !errors.Is(err, identity.ErrNone) {
		return keeper, err
	}
	if s.Token == "" && s.Proof == nil {
		return nil, fault.WithHint(err, "pass --token, from `saltgate ca token --role "+string(s.Role)+"`")
	}
	if err := s.enrol(ctx); err != nil {
		return nil, err
	}
	return s.hold()
}

func (s Service) hold() (*Keeper, error) {
	holder, err := identity.Hold(s.Dir, s.Role)
	if err != nil {
		return nil, err
	}
	keeper := &Keeper{Holder: holder, Log: s.Log}
	keeper.Route = func() caapi.Route { return s.route(keeper.Addresses()) }
	return keeper, nil
}

func (s Service) route(known identity.Addresses) caapi.Route {
	if s.Role.IsOutside() {
		return caapi.Route{Addresses: known.URLs, Dial: s.Dialer.Relay}
	}
	if len(s.CA) > 0 {
		return caapi.Direct(s.CA)
	}
	return caapi.Direct(known.CA)
}

// ProofWait outlasts a late notice of an instance's launch.
const ProofWait = 15 * time.Minute

func (s Service) enrolByProof(ctx context.Context) error {
	pin, err := Pin(s.Root, s.Realm)
	switch {
	case err != nil:
		return err
	case s.Token != "" || s.ID != "":
		return fault.New("leave --token and --id out", "the CA's rule admits this %s, and sets its id", s.Role)
	case len(s.CA) == 0:
		return fault.New("pass it with --ca-addr", "with no token, nothing gives the CA's address")
	}
	return Request{Dir: s.Dir, Token: pin, Role: s.Role, Route: caapi.Direct(s.CA), Wait: ProofWait, Log: s.Log, Proof: s.Proof}.Enrol(ctx)
}

func (s Service) enrol(ctx context.Context) error {
	if s.Proof != nil {
		return s.enrolByProof(ctx)
	}
	token, err := ParseToken(s.Token)
	if err != nil {
		return err
	}
	id := s.ID
	if id == "" {
		id = token.ID
	}
	if id == "" {
		id, err = DefaultID(s.Dir)
		if err != nil {
			return err
		}
	}
	request := Request{Dir: s.Dir, Token: token, Role: s.Role, ID: id, Route: s.route(token.Addresses), Wait: 2 * time.Minute, Log: s.Log}
	return request.Enrol(ctx)
}

// DefaultID names the service in dir. It differs between two on one host, and
// is the same on a second try.
func DefaultID(dir string) (string, error) {
	key, err := identity.EnsureKey(dir, identity.KeyFile)
	if err != nil {
		return "", err
	}
	point, err := key.PublicKey.Bytes()
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	return fmt.Sprintf("%s-%.3x", host, sha256.Sum256(point)), err
}
