package tunnel

import (
	"cmp"
	"crypto/x509"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	systemRoots = "system"
	noProxy     = "none"
)

// Options is what a person says about the way to the gateways.
type Options struct {
	Proxy      string `json:"proxy,omitempty"` // may hold a password
	NoProxy    string `json:"no_proxy,omitempty"`
	ProxyCA    string `json:"proxy_ca,omitempty"`
	BalancerCA string `json:"balancer_ca,omitempty"`
	Source     string `json:"source,omitempty"`
}

// Or fills in from stored what o leaves out.
func (o Options) Or(stored Options) Options {
	return Options{
		cmp.Or(o.Proxy, stored.Proxy), cmp.Or(o.NoProxy, stored.NoProxy), cmp.Or(o.ProxyCA, stored.ProxyCA),
		cmp.Or(o.BalancerCA, stored.BalancerCA), cmp.Or(o.Source, stored.Source),
	}
}

// Portable returns options that reach urls in the same way from any directory,
// and without this process's environment.
func (o Options) Portable(urls []string) (_ Options, err error) {
	for _, path := range []*string{&o.ProxyCA, &o.BalancerCA} {
		if *path != "" && *path != systemRoots {
			*path, err = filepath.Abs(*path)
			if err != nil {
				return o, err
			}
		}
	}
	if o.Proxy != "" && o.Proxy != noProxy {
		o.NoProxy = o.exempt() // even if it exempts every URL
	}
	for _, text := range urls {
		u, err := url.Parse(text)
		if err != nil {
			return o, err
		}
		if proxy := o.proxyText(u); proxy != "" {
			o.Proxy, o.NoProxy = proxy, o.exempt()
			break
		}
	}
	return o, nil
}

// Dialer checks the options, and reads their files.
func (o Options) Dialer() (d Dialer, err error) {
	d.options = o
	if o.Proxy != "" && o.Proxy != noProxy {
		if _, err := parseProxy(o.Proxy); err != nil {
			return d, err
		}
	}
	d.proxyRoots, err = readRoots(cmp.Or(o.ProxyCA, systemRoots))
	if err != nil {
		return d, fault.WithHint(err, "check --proxy-ca")
	}
	if o.BalancerCA == "" {
		return d, nil
	}
	balancer, err := readRoots(o.BalancerCA)
	d.balancerRoots = []*x509.CertPool{balancer}
	if o.ProxyCA != "" {
		d.balancerRoots = append(d.balancerRoots, d.proxyRoots)
	}
	return d, fault.WithHint(err, "check --balancer-ca")
}

// readRoots returns nil for the system's, which are then read only if needed.
func readRoots(path string) (*x509.CertPool, error) {
	if path == systemRoots {
		return nil, nil
	}
	roots, err := identity.ReadChain(path)
	pool := x509.NewCertPool()
	for _, root := range roots {
		pool.AddCert(root)
	}
	return pool, err
}

func env(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))) }

func (o Options) exempt() string { return cmp.Or(o.NoProxy, env("NO_PROXY")) }

// proxyText returns the proxy for target as it was written, or "".
func (o Options) proxyText(target *url.URL) string {
	proxy := cmp.Or(o.Proxy, env(strings.ToUpper(target.Scheme)+"_PROXY"), env("ALL_PROXY"))
	if proxy == "" || proxy == noProxy {
		return ""
	}
	// The library exempts loopback whatever it is told, which suits only the environment.
	if ip, _ := netip.ParseAddr(target.Hostname()); o.Proxy != "" && (ip.IsLoopback() || target.Hostname() == "localhost") {
		if slices.ContainsFunc(strings.Split(o.exempt(), ","), func(entry string) bool {
			entry = strings.TrimSpace(entry)
			network, _ := netip.ParsePrefix(entry)
			return entry == "*" || entry == target.Hostname() || entry == target.Host || network.Contains(ip)
		}) {
			return ""
		}
		return proxy
	}
	const some = "http://proxy"
	if used, _ := (&httpproxy.Config{HTTPProxy: some, HTTPSProxy: some, NoProxy: o.exempt()}).ProxyFunc()(target); used == nil {
		return ""
	}
	return proxy
}

// parseProxy never repeats text, which may hold a password.
func parseProxy(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, ok := address.ParseURL(text, slices.Collect(maps.Keys(defaultPorts))...)
	if !ok || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return nil, fault.ProxyUnreachable.New(
			"write it like http://user:password@proxy:3128 or socks5://proxy:1080, with %XX for special characters",
			"--proxy, or the proxy in the environment, is no URL of an HTTP or SOCKS5 proxy",
		)
	}
	return u, nil
}
