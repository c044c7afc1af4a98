package fleets

import (
	"context"
	"slices"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	maxURLs = 16
	// urlsKey holds the gateways' URLs, so that replicas write one manifest.
	urlsKey = "ca.urls"
)

// ShareURLs stores this replica's URLs for all, if there are none yet or it was given them.
func (s *Service) ShareURLs(ctx context.Context, wereGiven bool) error {
	_, err := store.Update(ctx, s.Store, urlsKey, func(urls *[]string) error {
		if len(*urls) > 0 && !wereGiven || slices.Equal(*urls, s.Addresses.URLs) {
			return store.ErrUnchanged
		}
		*urls = s.Addresses.URLs
		return nil
	})
	return err
}

func (s *Service) urlsOf(f fleet) []string {
	if len(f.URLs) > 0 {
		return f.URLs
	}
	return store.Cached[[]string](s.Store, urlsKey)
}

// AddressesFor returns where a member finds the rest of the installation.
func (s *Service) AddressesFor(name identity.Name) identity.Addresses {
	all := s.Addresses
	all.URLs = s.urlsOf(store.Cached[fleet](s.Store, fleetKey(name.Fleet)))
	return Narrow(all, name.Role)
}

// Narrow keeps the private addresses from those who come through a gateway.
func Narrow(all identity.Addresses, role identity.Role) identity.Addresses {
	if role.IsOutside() {
		return identity.Addresses{URLs: all.URLs}
	}
	return identity.Addresses{CA: all.CA, NATS: all.NATS}
}

// CheckURLs reports what is wrong with a list of the gateways' URLs.
func CheckURLs(urls []string) error {
	if len(urls) > maxURLs {
		return fault.New("name fewer", "%d URLs are more than the limit of %d", len(urls), maxURLs)
	}
	for _, u := range urls {
		if err := tunnel.CheckURL(u); err != nil {
			return err
		}
	}
	return nil
}
