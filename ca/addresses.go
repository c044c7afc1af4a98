package ca

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	maxURLs = 16
	// urlsKey holds the gateways' URLs, so that replicas write one manifest.
	urlsKey = "ca.urls"
)

func local(addr net.Addr) string {
	at, _ := netip.ParseAddrPort(addr.String())
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), at.Port())
	}
	return at.String()
}

// reachable guesses where other hosts find a listener.
func reachable(scheme string, addr net.Addr) []string {
	var found []string
	if at, _ := netip.ParseAddrPort(addr.String()); at.Addr().IsUnspecified() {
		own, _ := net.InterfaceAddrs()
		for _, a := range own {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() && len(found) < 3 {
				found = append(found, scheme+netip.AddrPortFrom(prefix.Addr(), at.Port()).String())
			}
		}
	}
	if len(found) == 0 {
		found = []string{scheme + local(addr)}
	}
	return found
}

// advertise settles the addresses, and tells this host's admin and offline
// commands of them.
func (s *server) advertise(ctx context.Context, stored settings) error {
	prefer := func(given []string, over *[]string) {
		if len(given) > 0 {
			*over = given
		}
	}
	prefer(s.Advertise.URLs, &s.addresses.URLs)
	prefer(s.Advertise.CA, &s.addresses.CA)
	prefer(s.Advertise.NATS, &s.addresses.NATS)
	stored.Addresses = s.addresses
	if err := statedir.WriteJSON(s.Dir.file(settingsFile), stored); err != nil {
		return err
	}
	for _, role := range append([]identity.Role{identity.Admin}, s.Locals...) {
		err := s.Dir.EnsureLocal(ctx, s.Dir.LocalDir(role), role, s.Lifetime)
		if _, refused := errors.AsType[refusal](err); refused { // one revoked part does not stop the CA
			s.tally.Note("an identity of this host is not kept up", err, "role", role)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *server) shareURLs(ctx context.Context) error {
	_, err := update(ctx, s.store, urlsKey, func(urls *[]string) error {
		if len(*urls) > 0 && len(s.Advertise.URLs) == 0 || slices.Equal(*urls, s.addresses.URLs) {
			return errUnchanged
		}
		*urls = s.addresses.URLs
		return nil
	})
	return err
}

func (s *server) urlsOf(f fleet) []string {
	if len(f.URLs) > 0 {
		return f.URLs
	}
	return cached[[]string](s.store, urlsKey)
}

func (s *server) addressesFor(name identity.Name) identity.Addresses {
	all := s.addresses
	all.URLs = s.urlsOf(cached[fleet](s.store, fleetKey(name.Fleet)))
	return narrow(all, name.Role)
}

// narrow keeps the private addresses from minions.
func narrow(all identity.Addresses, role identity.Role) identity.Addresses {
	if role == identity.Minion {
		return identity.Addresses{URLs: all.URLs}
	}
	return identity.Addresses{CA: all.CA, NATS: all.NATS}
}
