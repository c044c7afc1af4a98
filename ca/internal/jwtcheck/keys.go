package jwtcheck

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/textfile"
)

const (
	// Strangers choose the key that a token names, and must not set the pace.
	fetchAtMost  = 5 * time.Second
	fetchAtLeast = time.Hour
	keepKeys     = 24 * time.Hour // while the issuer cannot be reached
	fetchTimeout = 8 * time.Second
	maxDocument  = 1 << 20
)

// Keys is an issuer's key set, fetched when it is needed.
type Keys struct {
	issuer, source string
	tokenFile      string // has what the issuer wants to see first, if anything
	transport      *http.Transport

	mu             sync.Mutex
	set            jose.JSONWebKeySet
	fetched, tried time.Time
	failure        error
}

// KeysOf returns the keys that a rule trusts.
func KeysOf(r rules.JWTRule) *Keys {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(r.Roots) > 0 {
		trust.RootCAs = x509.NewCertPool()
		for _, root := range r.Roots {
			trust.RootCAs.AddCert(root)
		}
	}
	return &Keys{
		issuer:    r.Issuer,
		source:    r.Keys,
		tokenFile: r.KeysToken,
		transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DisableKeepAlives: true},
	}
}

func (k *Keys) find(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	matching := func() []jose.JSONWebKey {
		if time.Since(k.fetched) > keepKeys {
			return nil
		}
		if id == "" {
			return k.set.Keys
		}
		return k.set.Key(id)
	}
	asked := (matching() == nil || time.Since(k.fetched) > fetchAtLeast) && time.Since(k.tried) > fetchAtMost
	if asked {
		set, err := k.fetch(ctx)
		k.tried, k.failure = time.Now(), err
		if err == nil {
			k.set, k.fetched = set, time.Now()
		}
	}
	switch found := matching(); {
	case found != nil, asked && k.failure == nil:
		return found, nil
	case k.failure != nil:
		return nil, fault.New("let the CA reach it, or set the rule's `keys`, `keys-token` and `issuer-ca`", "get the keys of %s: %w", k.issuer, k.failure)
	}
	return nil, fault.New("it is tried again by itself", "the token names a key that %s did not have a moment ago", k.issuer)
}

func (k *Keys) fetch(ctx context.Context) (jose.JSONWebKeySet, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	source := k.source
	if source == "" {
		found, err := load[struct {
			Issuer string `json:"issuer"`
			Keys   string `json:"jwks_uri"`
		}](ctx, k, strings.TrimRight(k.issuer, "/")+"/.well-known/openid-configuration")
		if err == nil && found.Issuer != k.issuer {
			err = fmt.Errorf("it calls itself %.200q", found.Issuer)
		}
		source = found.Keys
		if err == nil {
			err = rules.CheckURL(source)
		}
		if err != nil {
			return jose.JSONWebKeySet{}, err
		}
	}
	listed, err := load[struct{ Keys []json.RawMessage }](ctx, k, source)
	var set jose.JSONWebKeySet
	for _, raw := range listed.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.Use != "enc" { // one of an unknown kind spoils no other
			set.Keys = append(set.Keys, key)
		}
	}
	if err == nil && len(set.Keys) == 0 {
		err = fmt.Errorf("%s holds no signing key", source)
	}
	return set, err
}

func load[T any](ctx context.Context, k *Keys, source string) (v T, err error) {
	body, err := k.open(ctx, source)
	if err != nil {
		return v, err
	}
	defer body.Close()
	if err := json.NewDecoder(io.LimitReader(body, maxDocument)).Decode(&v); err != nil {
		return v, fmt.Errorf("%s: %w", source, err)
	}
	return v, nil
}

func (k *Keys) open(ctx context.Context, source string) (io.ReadCloser, error) {
	if !strings.Contains(source, "://") {
		text, err := textfile.Read(source)
		return io.NopCloser(bytes.NewReader(text)), err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return nil, err
	}
	if k.tokenFile != "" {
		token, err := textfile.Read(k.tokenFile) // Kubernetes renews it
		if err != nil {
			return nil, err
		}
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	resp, err := k.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		resp.Body.Close()
		return nil, fmt.Errorf("%s answered %.40q", source, resp.Status)
	}
	return resp.Body, nil
}
