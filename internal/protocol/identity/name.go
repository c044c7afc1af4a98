// Package identity says who is who: the names in certificates, the root that
// vouches for them, and a part's own key and certificate on disk.
package identity

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Role is what a certificate's holder may do.
type Role string

// The roles.
const (
	Minion  Role = "minion"
	Gateway Role = "gateway"
	Bridge  Role = "bridge"
	CA      Role = "ca"
	Admin   Role = "admin"
	NATS    Role = "nats"

	Operator Role = "operator" // manages one fleet
	Viewer   Role = "viewer"   // looks at one fleet
)

// WithArticle returns the role as a sentence has it, like "an admin".
func (r Role) WithArticle() string {
	if r == Admin || r == Operator {
		return "an " + string(r)
	}
	return fmt.Sprintf("a %.16s", r)
}

// InFleet reports whether holders of the role belong to one fleet.
func (r Role) InFleet() bool { return r == Bridge || r.IsOutside() }

// IsOutside reports whether holders of the role know only the public URL, and reach the CA through a gateway.
func (r Role) IsOutside() bool { return r == Minion || r == Operator || r == Viewer }

// IsPerson reports whether holders of the role use the command line.
func (r Role) IsPerson() bool { return r == Admin || r == Operator || r == Viewer }

// HasLogin reports whether holders of the role get a login for NATS with each certificate.
func (r Role) HasLogin() bool { return r == Gateway || r == Bridge || r == Admin || r == NATS }

// Joins reports whether a rule may admit holders of the role.
func (r Role) Joins() bool { return r == Minion || r == Bridge || r == Gateway || r == Admin }

const (
	// DefaultFleet is the fleet of those who name none.
	DefaultFleet = "default"
	// NoFleet stands in the fleet's place for roles that serve all fleets.
	NoFleet = "_"

	scheme = "saltgate"
	maxID  = 255 // an id is a file's name on the master
)

// Name identifies one holder of a certificate.
type Name struct {
	Role  Role   `json:"role" msgpack:"role"`
	Fleet string `json:"fleet" msgpack:"fleet"`
	ID    string `json:"id" msgpack:"id"`
}

// NewName fills in the fleet that the role implies.
func NewName(role Role, fleet, id string) Name {
	switch {
	case !role.InFleet():
		fleet = NoFleet
	case fleet == "":
		fleet = DefaultFleet
	}
	return Name{role, fleet, id}
}

// String quotes the id, so it is safe in logs and terminals.
func (n Name) String() string {
	if n.Fleet == NoFleet || n.Fleet == DefaultFleet {
		return fmt.Sprintf("%s %q", n.Role, n.ID)
	}
	return fmt.Sprintf("%s %q of fleet %s", n.Role, n.ID, n.Fleet)
}

// Compare orders names by fleet, role and id.
func (n Name) Compare(o Name) int {
	return cmp.Or(cmp.Compare(n.Fleet, o.Fleet), cmp.Compare(n.Role, o.Role), cmp.Compare(n.ID, o.ID))
}

// Matches reports whether n has each field of pattern that is not empty.
func (n Name) Matches(pattern Name) bool {
	return cmp.Or(pattern.Role, n.Role) == n.Role && cmp.Or(pattern.Fleet, n.Fleet) == n.Fleet && cmp.Or(pattern.ID, n.ID) == n.ID
}

// Check reports why n cannot be a name.
func (n Name) Check() error {
	if err := n.CheckScope(); err != nil {
		return err
	}
	return CheckID(n.ID)
}

// CheckScope is Check without the id.
func (n Name) CheckScope() error {
	if !slices.Contains([]Role{Minion, Gateway, Bridge, CA, Admin, NATS, Operator, Viewer}, n.Role) {
		return fault.New("use minion, gateway, bridge, admin, operator or viewer", "unknown role %.32q", n.Role)
	}
	if n.Role.InFleet() {
		return CheckFleet(n.Fleet)
	}
	if n.Fleet != NoFleet {
		return fault.New("leave the fleet out", "%s belongs to no fleet", n.Role.WithArticle())
	}
	return nil
}

var fleetPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

// CheckFleet reports why fleet cannot be a fleet's name.
func CheckFleet(fleet string) error {
	if !fleetPattern.MatchString(fleet) {
		return fault.New("use up to 63 lower-case letters, digits and hyphens", "%.80q is not a fleet name", fleet)
	}
	return nil
}

// CheckID reports why Salt could not work with id.
func CheckID(id string) error {
	var why string
	switch {
	case id == "":
		why = "is empty"
	case len(id) > maxID:
		why = fmt.Sprintf("has %d bytes, and Salt's key file can be named with %d", len(id), maxID)
	case strings.ContainsAny(id, "/\\\x00"):
		why = "contains a slash, a backslash or NUL, which Salt refuses"
	case id == "." || id == "..":
		why = "names a directory, which Salt refuses"
	case !utf8.ValidString(id):
		why = "is not UTF-8, which Salt refuses"
	case strings.Contains(id+"\n", "\n\n"):
		why = "has an empty line or ends with a line break, which cuts Salt's event tags short"
	default:
		return nil
	}
	return fault.New("choose another id", "id %.80q %s", id, why)
}

// CheckTypedID reports why id, which a person has typed for a new member, is surely a slip.
func CheckTypedID(id string) error {
	isUnseen := func(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Cf, r) }
	switch {
	case strings.ContainsAny(id, "*?["):
		return fault.New("for many hosts use --id-pattern", "id %.80q has *, ? or [, which Salt reads as a pattern", id)
	case strings.Contains(id, ","):
		return fault.New("name one host", "id %.80q has a comma, which Salt reads as a list", id)
	case strings.TrimSpace(id) != id:
		return fault.New("leave it out", "id %.80q starts or ends with a space", id)
	case strings.ContainsFunc(id, isUnseen):
		return fault.New("type it again", "id %+.80q has a character that cannot be seen", id)
	}
	return nil
}

// URI is the name as a certificate holds it.
func (n Name) URI() *url.URL {
	return &url.URL{Scheme: scheme, Host: string(n.Role), Path: "/" + n.Fleet + "/" + n.ID}
}

// SignerURI marks the intermediates of one realm.
func SignerURI(realm string) *url.URL {
	return &url.URL{Scheme: scheme, Host: "signer", Path: "/" + realm}
}

// NameIn finds the one name among a certificate's URIs.
func NameIn(uris []*url.URL) (Name, error) {
	var names []Name
	for _, u := range uris {
		fleet, id, ok := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
		if ok && u.Scheme == scheme {
			names = append(names, Name{Role(u.Host), fleet, id})
		}
	}
	if len(names) != 1 {
		return Name{}, errors.New("the certificate does not hold exactly one Saltgate name")
	}
	return names[0], names[0].Check()
}
