// Package rules reads the file that says whom the CA admits with no token.
package rules

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/base/yamlfile"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// MinEphemeral outlasts a reconnection, and the wait for a gateway's advert.
const MinEphemeral = 10 * time.Second

// File is the whole file. The zero File admits nobody.
type File struct {
	AWS AWS       `yaml:"aws"`
	JWT []JWTRule `yaml:"jwt"`
}

// Grant is what any rule gives.
type Grant struct {
	Role      identity.Role `yaml:"role"`
	Fleet     string        `yaml:"fleet"`
	ID        Template      `yaml:"id"`
	Ephemeral Duration      `yaml:"ephemeral"`
}

// Duration is a time as the command line takes it.
type Duration struct{ time.Duration }

// UnmarshalYAML reads it.
func (d *Duration) UnmarshalYAML(n *yaml.Node) (err error) {
	d.Duration, err = timespan.Parse(n.Value)
	if err != nil {
		return fmt.Errorf("line %d: %w", n.Line, err)
	}
	return nil
}

// CheckEphemeral reports why d cannot be the time that a host may be gone.
func CheckEphemeral(d time.Duration) error {
	if d != 0 && d < MinEphemeral {
		return fault.New("choose a time above your longest outage, like 1h", "ephemeral must be at least %s", MinEphemeral)
	}
	return nil
}

func (g *Grant) settle() error {
	name := identity.NewName(cmp.Or(g.Role, identity.Minion), g.Fleet, "")
	switch {
	case !name.Role.Joins():
		return fault.New("use minion, gateway, bridge or admin", "unknown role %.32q", name.Role)
	case g.Fleet != "" && !name.Role.InFleet():
		return fault.New("leave `fleet` out", "%s belongs to no one fleet", name.Role.WithArticle())
	}
	g.Role, g.Fleet = name.Role, name.Fleet
	return cmp.Or(name.CheckScope(), CheckEphemeral(g.Ephemeral.Duration), g.ID.check())
}

// Parse reads the text of the file at path. Files that it names lie beside it.
func Parse(path string, text []byte) (*File, error) {
	f := &File{}
	err := yamlfile.Decode(text, f)
	if err == nil {
		err = f.settle(filepath.Dir(path))
	}
	if err != nil {
		return nil, fault.WithHint(fmt.Errorf("%s: %w", path, err), "docs/joining.md lists the keys; put a template or a glob in quotes")
	}
	return f, nil
}

func (f *File) settle(dir string) error {
	if err := f.AWS.settle(dir); err != nil {
		return fmt.Errorf("aws: %w", err)
	}
	for i := range f.JWT {
		if err := f.JWT[i].settle(dir); err != nil {
			return fmt.Errorf("jwt: rule %d: %w", i+1, err)
		}
	}
	return nil
}

func beside(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func readCertificates(dir, path string) ([]*x509.Certificate, error) {
	if path == "" {
		return nil, nil
	}
	return identity.ReadChain(beside(dir, path))
}

// CheckURL refuses a URL whose answers somebody on the network could forge.
func CheckURL(text string) error {
	u, ok := address.ParseURL(text, "https", "http")
	if ok && (u.Scheme == "https" || u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()) {
		return nil
	}
	return fault.New("write it like https://host or https://host:8443; http is only for loopback", "%s is not a safe URL", address.Quote(text))
}

func isURL(text string) bool { return strings.Contains(text, "://") }
