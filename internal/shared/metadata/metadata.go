// Package metadata asks a cloud's metadata service who this host is. It uses no
// SDK, so that the shim stays small.
package metadata

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// DefaultURL is where AWS, GCP and Azure all answer.
const DefaultURL = "http://169.254.169.254"

const (
	timeout   = 5 * time.Second
	maxAnswer = 32 << 10
)

// Service is the URL of a metadata service.
type Service string

func (s Service) ask(ctx context.Context, method, path, header, value string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(string(s), "/")+path, nil)
	if err != nil {
		return nil, fault.WithHint(err, "check --metadata-url")
	}
	req.Header.Set(header, value)
	// A bare transport follows no redirect, and takes no proxy from the environment.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("ask the metadata service at %s: %w", s, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the metadata service answered %.40q to %s", resp.Status, req.URL.Path)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
}

// AWS returns the instance identity document and its signature, by IMDSv2.
func (s Service) AWS(ctx context.Context) (document, signature []byte, err error) {
	const hint = "check that this is EC2, with the metadata service on; in a container, raise its hop limit to 2"
	token, err := s.ask(ctx, http.MethodPut, "/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds", "60")
	get := func(name string) (answer []byte) {
		if err == nil {
			answer, err = s.ask(ctx, http.MethodGet, "/latest/dynamic/instance-identity/"+name, "X-aws-ec2-metadata-token", string(token))
		}
		return answer
	}
	document, encoded := get("document"), get("signature")
	if err == nil {
		signature, err = base64.StdEncoding.DecodeString(strings.TrimSpace(string(encoded)))
	}
	return document, signature, fault.WithHint(err, hint)
}

// GCP returns an identity token that describes the instance.
func (s Service) GCP(ctx context.Context, audience string) (string, error) {
	query := url.Values{"audience": {audience}, "format": {"full"}}
	token, err := s.ask(
		ctx, http.MethodGet, "/computeMetadata/v1/instance/service-accounts/default/identity?"+query.Encode(), "Metadata-Flavor",
		"Google",
	)
	return string(token), fault.WithHint(err, "check that this is a GCP instance with a service account")
}

// Azure returns a token of the machine's managed identity.
func (s Service) Azure(ctx context.Context, audience string) (string, error) {
	query := url.Values{"api-version": {"2018-02-01"}, "resource": {audience}}
	answer, err := s.ask(ctx, http.MethodGet, "/metadata/identity/oauth2/token?"+query.Encode(), "Metadata", "true")
	var grant struct {
		Token string `json:"access_token"`
	}
	_ = json.Unmarshal(answer, &grant) // an unreadable answer has no token
	if err == nil && grant.Token == "" {
		err = errors.New("the metadata service gave no token")
	}
	return grant.Token, fault.WithHint(err, "check that this Azure machine has a managed identity, and that its tenant knows --audience")
}
