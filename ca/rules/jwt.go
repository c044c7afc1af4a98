package rules

import (
	"cmp"
	"crypto/x509"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// JWTRule admits the holders of an issuer's tokens.
type JWTRule struct {
	Grant     `yaml:",inline"`
	Issuer    string            `yaml:"issuer"`
	Audience  string            `yaml:"audience"`
	Claims    map[string]string `yaml:"claims"`
	Keys      string            `yaml:"keys"` // a URL, a file, or "" to discover them
	IssuerCA  string            `yaml:"issuer-ca"`
	KeysToken string            `yaml:"keys-token"` // a file, which is read each time
	Replace   *bool             `yaml:"replace"`

	Roots []*x509.Certificate `yaml:"-"` // from IssuerCA
}

func (r *JWTRule) settle(dir string) (err error) {
	switch {
	case r.Issuer == "" || r.Audience == "":
		return errors.New("it needs `issuer` and `audience`")
	case len(r.Claims) == 0:
		return fault.New(
			"name your project, subscription or service account",
			"it needs `claims`, as anybody can get a token from a public issuer",
		)
	case r.Keys == "" || isURL(r.Keys):
		err = CheckURL(cmp.Or(r.Keys, r.Issuer))
	default:
		r.Keys = beside(dir, r.Keys)
	}
	if r.KeysToken != "" {
		r.KeysToken = beside(dir, r.KeysToken)
	}
	if err == nil {
		r.Roots, err = readCertificates(dir, r.IssuerCA)
	}
	return cmp.Or(err, r.Grant.settle())
}

// Replaces reports whether a newer token of the same subject takes an id over. That is the default for the name of a pod
// or a node, which Kubernetes gives to one holder at a time, and which comes back with no directory after a reboot.
func (r *JWTRule) Replaces() bool {
	if r.Replace != nil {
		return *r.Replace
	}
	return strings.Contains(string(r.ID), "{kubernetes.io/pod/name}") || strings.Contains(string(r.ID), "{kubernetes.io/node/name}")
}

// UnmatchedClaim returns the first claim that has no value which the rule allows, or "".
func (r *JWTRule) UnmatchedClaim(values func(claim string) []string) string {
	for _, claim := range slices.Sorted(maps.Keys(r.Claims)) {
		if !slices.ContainsFunc(values(claim), func(v string) bool { return target.Glob(r.Claims[claim], v) }) {
			return cmp.Or(claim, `""`)
		}
	}
	return ""
}
