package identity

import (
	"crypto/x509"
	"net/url"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Mandate lets a minion get every job of its fleet, and return for other ids.
// Most have none.
type Mandate string

// The mandates.
const (
	Syndic    Mandate = "syndic"
	Resources Mandate = "resources" // of Salt 3008
	Proxies   Mandate = "proxies"   // a deltaproxy, which also speaks as the ids that its pillar lists
)

const mandateHost = "mandate"

// Check reports why a holder with role cannot have m.
func (m Mandate) Check(role Role) error {
	switch {
	case m == "":
	case m != Syndic && m != Resources && m != Proxies:
		return fault.New("use syndic, resources or proxies", "unknown mandate %.32q", m)
	case role != Minion:
		return fault.New("leave --mandate out", "only a minion has a mandate, and not %s", role.WithArticle())
	}
	return nil
}

// URI is the mandate as a certificate holds it.
func (m Mandate) URI() *url.URL {
	return &url.URL{Scheme: scheme, Host: mandateHost, Path: "/" + string(m)}
}

// MandateIn returns that of a certificate that has been verified.
func MandateIn(cert *x509.Certificate) Mandate {
	for _, u := range cert.URIs {
		if u.Scheme == scheme && u.Host == mandateHost {
			return Mandate(strings.TrimPrefix(u.Path, "/"))
		}
	}
	return ""
}

// Mandate returns the holder's.
func (c *Credential) Mandate() Mandate { return MandateIn(c.Chain[0]) }
