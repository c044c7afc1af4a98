// Package tokens makes tokens, and enrols whoever brings one. Its methods serve calls, concurrently.
package tokens

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/certs"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/shims"
	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// Service makes and redeems tokens. Its fields are set before its first use.
type Service struct {
	Store  *store.Store
	Fleets *fleets.Service
	Policy *policy.Watcher
	Certs  *certs.Service
	Shims  *shims.Shelf
	// RepeatWithin is how long a host whose reply was lost may ask again.
	RepeatWithin time.Duration
	Tally        *tally.Tally

	census census
}

const (
	tokenPrefix = "ca.token."
	tokenIDSize = 12
	maxPattern  = 255
	keptClaims  = 256
)

// token is the rules of a token. Only the hash of its secret is stored.
type token struct {
	Name      identity.Name `msgpack:"name"`
	Pattern   string        `msgpack:"pattern,omitempty"`
	Uses      int           `msgpack:"uses"`
	Used      int           `msgpack:"used"`
	Made      time.Time     `msgpack:"made"`
	Expires   time.Time     `msgpack:"expires"`
	Replace   bool          `msgpack:"replace,omitempty"`
	Maker     identity.Name `msgpack:"maker"` // it is good only while this person is
	Ephemeral time.Duration `msgpack:"ephemeral,omitempty"`
	Withdrawn bool          `msgpack:"withdrawn,omitempty"`

	Mandate identity.Mandate `msgpack:"mandate,omitempty"`
	// Claims are the latest uses, so that one which stopped short of the roster
	// can be finished without costing another.
	Claims []claim `msgpack:"claims,omitempty"`
}

type claim [16]byte

// claimOf includes the version of the member's entry, so that a claim is void
// once the roster has moved on.
func claimOf(id string, key seal.PublicKey, version uint64) claim {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %x %s", version, []byte(key), id))
	return claim(sum[:])
}

// tokenKey returns a token's record key, and the id by which people know it.
func tokenKey(secret []byte) (key, id string) {
	sum := fmt.Sprintf("%x", sha256.Sum256(secret))
	return tokenPrefix + sum, sum[:tokenIDSize]
}

// New makes a token.
func (s *Service) New(ctx context.Context, c *api.Call, req caapi.TokenRequest) (caapi.TokenResponse, error) {
	if req.Fleet == "" {
		req.Name = identity.NewName(req.Role, "", req.ID)
	}
	addresses := s.Fleets.AddressesFor(req.Name)
	err := checkTokenRequest(req)
	if err == nil {
		err = members.CheckTypedID(req.Name, s.Store.Roster.Member(req.Name))
	}
	if err == nil && req.Role.IsOutside() && len(addresses.URLs) == 0 {
		err = refusal.New("start `ca serve` with --url, or run `saltgate ca fleet --url`", "the CA does not know the gateways' URL")
	}
	if err == nil && c.Caller.Role.InFleet() {
		err = s.checkRoom(req.Fleet)
	}
	var programs []caapi.Shim
	if err == nil && req.WithShims {
		programs, err = s.Shims.Offer(time.Now().Add(req.TTL.Duration()))
	}
	var isNewFleet bool
	if err == nil && req.Role.InFleet() {
		isNewFleet, err = s.Fleets.Ensure(ctx, req.Fleet)
	}
	if err != nil {
		return caapi.TokenResponse{}, err
	}
	secret := seal.NewSecret()
	pasted := enrol.Token{
		Secret: secret[:20], Root: sha256.Sum256(s.Store.Roster.Trust.Root.Raw), Realm: s.Store.Roster.Trust.Realm,
		Role: req.Role, ID: req.ID, Fleet: req.Fleet, Addresses: identity.Addresses{URLs: addresses.URLs, CA: addresses.CA},
		Made: time.Now().Unix(),
	}
	key, id := tokenKey(pasted.Secret)
	t, err := store.Update(ctx, s.Store, key, func(t *token) error {
		*t = token{
			Name: req.Name, Maker: c.Caller, Pattern: req.Pattern, Uses: req.Uses,
			Made: time.Now(), Expires: time.Now().Add(req.TTL.Duration()),
			Replace: req.Replace, Ephemeral: req.Ephemeral.Duration(), Mandate: req.Mandate,
		}
		return nil
	})
	c.Audit.Action, c.Audit.Name = "token", req.Name
	c.Audit.Detail = fmt.Sprintf("token %s: %d uses until %s, pattern %q, replace %t", id, t.Uses, fault.Time(t.Expires), t.Pattern, t.Replace)
	if t.Mandate != "" {
		c.Audit.Detail += ", mandate " + string(t.Mandate)
	}
	resp := caapi.TokenResponse{Token: pasted.Encode(), ID: id, Shims: programs}
	if isNewFleet {
		resp.NewFleet, resp.NearestFleet = req.Fleet, s.Fleets.Nearest(req.Fleet)
		c.Audit.Detail += "; it has made the fleet"
	}
	return resp, err
}

// isWithdrawn reports whether the token has been revoked, or its maker, whose entry this is.
func (t token) isWithdrawn(maker record.Member) bool {
	return t.Withdrawn || maker.State != record.Active || maker.Enrolled.After(t.Made)
}

// List describes the tokens that could still admit somebody, oldest first.
func (s *Service) List(_ context.Context, _ *api.Call, q caapi.Query) (caapi.Page[caapi.Token], error) {
	var live []caapi.Token
	for _, key := range s.Store.Keys(tokenPrefix) {
		t := store.Cached[token](s.Store, key)
		isDead := t.usable(claim{}) != nil || t.isWithdrawn(s.Store.Roster.Member(t.Maker))
		if isDead || !t.Name.Matches(identity.Name{Fleet: q.Fleet}) {
			continue
		}
		live = append(live, caapi.Token{
			ID: strings.TrimPrefix(key, tokenPrefix)[:tokenIDSize], For: t.Name, Pattern: t.Pattern, Uses: t.Uses, Used: t.Used,
			Made: t.Made, Expires: t.Expires, Maker: t.Maker, Replace: t.Replace, Mandate: t.Mandate,
		})
	}
	return api.PageOf(live, q.Paging, func(t caapi.Token) string { return api.TimeKey(t.Made) + t.ID })
}

// EraseFleet withdraws the tokens of a deleted fleet. They are kept until they expire, so that NATS cannot bring one back.
func (s *Service) EraseFleet(ctx context.Context, fleet string) error {
	for _, key := range s.Store.Keys(tokenPrefix) {
		if t := store.Cached[token](s.Store, key); t.Name.Fleet != fleet || t.Withdrawn {
			continue
		}
		_, err := store.Update(ctx, s.Store, key, func(t *token) error {
			t.Withdrawn, t.Name.ID, t.Pattern = true, "", ""
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Revoke withdraws a token. Those who have used it stay.
func (s *Service) Revoke(ctx context.Context, c *api.Call, req caapi.RevokeTokenRequest) (caapi.None, error) {
	key, id := tokenKey(req.Secret)
	if len(req.Secret) == 0 {
		if found := s.Store.Keys(tokenPrefix + req.ID); len(req.ID) == tokenIDSize && len(found) == 1 {
			key, id = found[0], req.ID
		}
	}
	t, err := store.Update(ctx, s.Store, key, func(t *token) error {
		if t.Uses == 0 || !t.Name.Matches(identity.Name{Fleet: req.Fleet}) {
			return refusal.New("pass the token, or its id from `saltgate ca tokens`", "the token is unknown")
		}
		t.Withdrawn = true
		return nil
	})
	if err != nil {
		return caapi.None{}, err
	}
	c.Audit.Action, c.Audit.Name, c.Audit.Detail = "revoke-token", t.Name, "token "+id
	return caapi.None{}, nil
}

// CountUse charges the token of a member that a restored CA has learnt of.
func (s *Service) CountUse(ctx context.Context, m record.Member) error {
	if len(m.Token) != tokenIDSize {
		return nil
	}
	for _, key := range s.Store.Keys(tokenPrefix + m.Token) { // there is none if it was made after the backup
		_, err := store.Update(ctx, s.Store, key, func(t *token) error { return t.spend(claimOf(m.Name.ID, m.Key, 0)) })
		if !refusal.Is(err) {
			return err
		}
	}
	return nil
}

// Refund gives back the use of a member that has just left.
func (s *Service) Refund(ctx context.Context, m record.Member) error {
	keys := s.Store.Keys(tokenPrefix + m.Token)
	if len(m.Token) != tokenIDSize || len(keys) != 1 {
		return nil
	}
	_, err := store.Update(ctx, s.Store, keys[0], func(t *token) error {
		if t.Used == 0 {
			return store.ErrUnchanged
		}
		t.Used--
		return nil
	})
	return err
}

// ForgetExpired drops the tokens that expired so long ago.
func (s *Service) ForgetExpired(ctx context.Context, ago time.Duration) error {
	return store.ForgetAll(ctx, s.Store, tokenPrefix, func(r record.Record[token]) bool { return time.Since(r.Value.Expires) > ago })
}

func checkTokenRequest(req caapi.TokenRequest) error {
	switch err := cmp.Or(req.CheckScope(), rules.CheckEphemeral(req.Ephemeral.Duration()), req.Mandate.Check(req.Role)); {
	case err != nil:
		return refusal.Of(err)
	case !req.Role.Joins() && !req.Role.IsPerson():
		return refusal.New("use minion, gateway, bridge, admin, operator or viewer", "%s does not join by token", req.Role.WithArticle())
	case req.Uses < 1:
		return refusal.New("pass --uses 1 or more", "a token with %d uses admits nobody", req.Uses)
	case req.TTL <= 0 || req.TTL.Duration() > 10*signing.Year:
		return refusal.New("pass a --ttl like 1h or 30d", "a token must expire, within ten years")
	case len(req.Pattern) > maxPattern:
		return refusal.New("shorten it", "the pattern has more than %d bytes", maxPattern)
	case strings.TrimSpace(req.Pattern) != req.Pattern:
		return refusal.New("leave it out", "the pattern %q starts or ends with a space", req.Pattern)
	case req.ID != "" && req.Pattern != "":
		return refusal.New("pass one of --id and --id-pattern", "a token cannot have both an id and a pattern")
	case req.ID != "":
		return refusal.Of(identity.CheckID(req.ID))
	}
	return nil
}

// covers reports why the token is not for name.
func (t token) covers(name identity.Name) error {
	const hint = "use an id that the token allows, or " + members.NewTokenHint
	switch {
	case t.Name.Role != name.Role:
		return refusal.New(members.NewTokenHint, "the token is for %s", t.Name.Role.WithArticle())
	case t.Name.ID != "" && t.Name.ID != name.ID:
		return refusal.New(hint, "the token is for the id %q, not %.80q", t.Name.ID, name.ID)
	case t.Pattern != "" && !target.Glob(t.Pattern, name.ID):
		return refusal.New(hint, "the token is for ids like %q, not %.80q", t.Pattern, name.ID)
	}
	return refusal.Of(name.Check())
}

func (t token) usable(c claim) error {
	switch {
	case time.Now().After(t.Expires):
		return refusal.New(members.NewTokenHint, "the token expired at %s", fault.Time(t.Expires))
	case t.Used >= t.Uses && !slices.Contains(t.Claims, c):
		return refusal.New(members.NewTokenHint, "the token is spent: it was good for %d use(s)", t.Uses)
	}
	return nil
}

func (t *token) spend(c claim) error {
	if err := t.usable(c); err != nil {
		return err
	}
	if slices.Contains(t.Claims, c) {
		return store.ErrUnchanged
	}
	t.Used++
	t.Claims = append(t.Claims[max(0, len(t.Claims)+1-keptClaims):], c)
	return nil
}

func (t *token) refund(c claim) error {
	i := slices.Index(t.Claims, c)
	if i < 0 {
		return store.ErrUnchanged
	}
	t.Used--
	t.Claims = slices.Delete(t.Claims, i, i+1)
	return nil
}
