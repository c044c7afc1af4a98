package natsd

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// fleetTag is where NATS puts a login's fleet into the permissions of its role.
const fleetTag = "{{tag(fleet)}}"

// Accounts signs what a cluster's nodes check logins by, in NATS's operator mode. It is safe for concurrent use.
//
// The main account has the streams. A login there names only a role and a fleet, and the account holds each role's
// permissions, and who is revoked. So the CA can change both, and no node has to ask it about a login.
type Accounts struct {
	operator, system, main signingKey
	roles                  map[identity.Role]signingKey
	migration              signingKey
}

type signingKey struct {
	pair   nkeys.KeyPair
	public string
}

// NewAccounts derives the keys, so that every replica of a CA has the same.
func NewAccounts(storeKey seal.Secret) *Accounts {
	derive := func(kind nkeys.PrefixByte, purpose string) signingKey {
		seed := storeKey.Derive("nats accounts", []byte(purpose))
		pair, _ := nkeys.FromRawSeed(kind, seed[:]) // both fail only for a seed of another size
		public, _ := pair.PublicKey()
		return signingKey{pair, public}
	}
	a := &Accounts{
		operator:  derive(nkeys.PrefixByteOperator, "operator"),
		system:    derive(nkeys.PrefixByteAccount, "system"),
		main:      derive(nkeys.PrefixByteAccount, "main"),
		migration: derive(nkeys.PrefixByteAccount, "migration"),
		roles:     map[identity.Role]signingKey{},
	}
	for _, role := range []identity.Role{identity.Gateway, identity.Bridge, identity.Admin, identity.NATS} {
		a.roles[role] = derive(nkeys.PrefixByteAccount, "role "+string(role))
	}
	return a
}

// Main is the name under which the nodes keep the streams.
func (a *Accounts) Main() string { return a.main.public }

// sign is the library's Encode with a number in place of the time of issue. NATS only compares that field with another's,
// and a number depends on no clock. The same claims also give the same token, which a node needs to read its file again.
func (k signingKey) sign(claims jwt.Claims, number int64) (string, error) {
	token, err := claims.Encode(k.pair)
	if err != nil {
		return "", err
	}
	header, _, _ := strings.Cut(token, ".")
	claims.Claims().IssuedAt, claims.Claims().ID = number, ""
	body, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	claims.Claims().ID = fmt.Sprintf("%x", sha256.Sum256(body))
	body, err = json.Marshal(claims)
	if err != nil {
		return "", err
	}
	signed := header + "." + base64.RawURLEncoding.EncodeToString(body)
	signature, err := k.pair.Sign([]byte(signed))
	return signed + "." + base64.RawURLEncoding.EncodeToString(signature), err
}

// userOf is how NATS knows name, under any key. Nobody has a private half of it: a login is a secret in itself.
func userOf(name identity.Name) string {
	sum := sha256.Sum256([]byte(name.URI().String()))
	user, _ := nkeys.Encode(nkeys.PrefixByteUser, sum[:]) // it fails only for an unknown prefix
	return string(user)
}

// Login returns the login of m's present key, or "" if its role has none.
func (a *Accounts) Login(m record.Member, expires time.Time) (string, error) {
	key, hasLogin := a.roles[m.Name.Role]
	if !hasLogin {
		return "", nil
	}
	claims := jwt.NewUserClaims(userOf(m.Name))
	claims.SetScoped(true)
	claims.Name, claims.Expires, claims.IssuerAccount = m.Name.String(), expires.Unix(), a.main.public
	if m.Name.Role == identity.NATS {
		claims.IssuerAccount = a.system.public
	}
	claims.Tags.Add("fleet:" + m.Name.Fleet)
	return key.sign(claims, int64(m.Cuts)+1) // above the Revocation of each earlier key
}

// LoginWith returns a login that carries its own permissions, and so needs nothing from the accounts that the nodes have.
func (a *Accounts) LoginWith(name identity.Name, permissions bus.Permissions, expires time.Time) (string, error) {
	claims := jwt.NewUserClaims(userOf(name))
	claims.Name, claims.Expires, claims.UserPermissionLimits = name.String(), expires.Unix(), limitsOf(permissions)
	return a.main.sign(claims, 1)
}

// CALogins returns the CA's login for the streams, and the one with which it calls Supply.
func (a *Accounts) CALogins(name identity.Name, expires time.Time) (main, system string, err error) {
	permissions, _ := bus.PermissionsOf(name)
	permissions.Publish = append(permissions.Publish, progressSubject, "$JS.API.STREAM.MSG.GET."+progressStream)
	main, err = a.LoginWith(name, permissions, expires)
	if err != nil {
		return "", "", err
	}
	claims := jwt.NewUserClaims(userOf(name))
	claims.Name, claims.Expires, claims.BearerToken = name.String(), expires.Unix(), true
	system, err = a.system.sign(claims, 1)
	return main, system, err
}

// migrationLogin is good only under the firstEdition.
func (a *Accounts) migrationLogin() (string, error) {
	claims := jwt.NewUserClaims(userOf(identity.NewName(identity.NATS, "", "")))
	claims.Name, claims.IssuerAccount, claims.BearerToken = "migration", a.main.public, true
	return a.migration.sign(claims, 1)
}

func limitsOf(permissions bus.Permissions) jwt.UserPermissionLimits {
	limits := jwt.NewUserScope().Template
	limits.BearerToken = true
	limits.Pub.Allow, limits.Sub.Allow = permissions.Publish, permissions.Subscribe
	return limits
}

// Revocation shuts out the logins of a member's first keys.
type Revocation struct {
	Name identity.Name
	Keys int // as Member.Cuts counts them, or AllKeys
}

// AllKeys shuts a member out whatever key it has.
const AllKeys = math.MaxInt32

// MaxRevocations keeps an account within the megabyte that NATS takes.
const MaxRevocations = 8000

// Edition is one state of both accounts. A node keeps the one with the highest number.
type Edition struct {
	Number       int64
	main, system string
}

// Edition signs the accounts with this release's permissions.
func (a *Accounts) Edition(number int64, revoked []Revocation) (*Edition, error) {
	main, system := a.emptyAccounts()
	for role, key := range a.roles {
		account := main
		permissions, _ := bus.PermissionsOf(identity.NewName(role, fleetTag, ""))
		if role == identity.NATS {
			account, permissions = system, bus.NodePermissions()
		}
		scope := jwt.NewUserScope()
		scope.Key, scope.Role, scope.Template = key.public, string(role), limitsOf(permissions)
		account.SigningKeys.AddScopedSigner(scope)
	}
	for _, r := range revoked {
		account := main
		if r.Name.Role == identity.NATS {
			account = system
		}
		account.RevokeAt(userOf(r.Name), time.Unix(int64(r.Keys), 0))
	}
	return a.signAccounts(number, main, system)
}

// firstEdition is the one in a node's file. It admits no service, and any other replaces it, so a new file or a new node
// brings no revoked login back.
func (a *Accounts) firstEdition() (*Edition, error) {
	main, system := a.emptyAccounts()
	main.SigningKeys.Add(a.migration.public)
	return a.signAccounts(1, main, system)
}

func (a *Accounts) emptyAccounts() (main, system *jwt.AccountClaims) {
	main, system = jwt.NewAccountClaims(a.main.public), jwt.NewAccountClaims(a.system.public)
	main.Name, system.Name = "saltgate", "SYS"
	main.Limits.JetStreamLimits = jwt.JetStreamLimits{
		MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit,
	}
	return main, system
}

func (a *Accounts) signAccounts(number int64, main, system *jwt.AccountClaims) (_ *Edition, err error) {
	edition := &Edition{Number: number}
	edition.main, err = a.operator.sign(main, number)
	if err != nil {
		return nil, err
	}
	edition.system, err = a.operator.sign(system, number)
	return edition, err
}

func (a *Accounts) operatorToken() (string, error) {
	claims := jwt.NewOperatorClaims(a.operator.public)
	claims.Name, claims.SystemAccount = "saltgate", a.system.public
	return a.operator.sign(claims, 1)
}

// Sum is what a node that has this edition tells its peers.
func (e *Edition) Sum() []byte {
	sum, other := sha256.Sum256([]byte(e.main)), sha256.Sum256([]byte(e.system))
	for i := range sum {
		sum[i] ^= other[i]
	}
	return sum[:]
}
