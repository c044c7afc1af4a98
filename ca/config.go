package ca

import (
	"cmp"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

// Where the CA and its embedded NATS listen unless told otherwise.
const (
	DefaultListen     = "127.0.0.1:4607"
	DefaultNATSListen = "127.0.0.1:4222"
)

// DefaultLifetime is that of the certificates of minions, gateways and bridges.
const DefaultLifetime = 7 * 24 * time.Hour

const maxMaxPending = 10_000

// Config says how to serve.
type Config struct {
	Dir        Dir
	Listen     string
	NATSListen string   // of the embedded server
	NATSURLs   []string // of an external one, which takes its place
	Replicas   int      // of each stream; 0 suits the server

	// Advertise overrides the addresses that tokens and certificates come with.
	Advertise identity.Addresses

	// Locals are the parts that run in this process. Each has an identity in its
	// Dir.LocalDir, and is on the roster, by the time of Ready.
	Locals []identity.Role

	Lifetime         time.Duration // of certificates
	Grace            time.Duration // in which an expired one may renew
	ManifestLifetime time.Duration // 0 means Lifetime
	KeyRotation      time.Duration // of each fleet's secret

	Admission     string // the file of rules for joining with no token
	MaxPending    int
	PendingExpiry time.Duration

	Log     *slog.Logger
	Metrics *metrics.Registry
	Ready   func(*admin.Watch) // called once the CA serves
}

// Check reports what is wrong with the settings, and touches nothing.
func (c Config) Check() error {
	if c.MaxPending < 0 || c.MaxPending > maxMaxPending || c.MaxPending > 0 && c.PendingExpiry < time.Second {
		return fault.New("pass other values", "--max-pending must be from 0 to %d, and --pending-expiry at least 1s", maxMaxPending)
	}
	_, err := policy.Read(c.Admission)
	return cmp.Or(err, checkLifetimes(c.Lifetime, c.manifestLifetime(), c.KeyRotation), fleets.CheckURLs(c.Advertise.URLs))
}

func checkLifetimes(lifetimes ...time.Duration) error {
	const shortest = 10 * time.Second
	if slices.Min(lifetimes) < shortest {
		return fault.New("raise --cert-lifetime, --manifest-lifetime or --key-rotation", "a lifetime is below %s", shortest)
	}
	return nil
}

func (c Config) manifestLifetime() time.Duration { return cmp.Or(c.ManifestLifetime, c.Lifetime) }

// hosts returns the names under which a program that checks them reaches the API.
func (c Config) hosts() (hosts []string) {
	for _, address := range append([]string{c.Listen, "localhost:", "127.0.0.1:"}, c.Advertise.CA...) {
		host, _, _ := net.SplitHostPort(address) // the flags have been checked
		if host != "" && !net.ParseIP(host).IsUnspecified() && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
