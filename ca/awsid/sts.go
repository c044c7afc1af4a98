package awsid

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	challengeHeader = "x-saltgate-challenge"
	action          = "GetCallerIdentity"
	stsTimeout      = 8 * time.Second
)

// ErrUnproved marks a proof that is wrong, as against one that STS could not check.
var ErrUnproved = errors.New("the STS proof is not good")

// STS is a request for the caller's identity. Both ends build it, and only its
// signed query travels, so a caller cannot make the CA ask anybody else.
type STS struct {
	Endpoint  string // "" for the region's
	Region    string
	Challenge string
}

// Endpoint returns the URL of a service whose name starts its host's. The domain differs between AWS's partitions.
func Endpoint(service, region string) string {
	found, _ := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(context.Background(), sts.EndpointParameters{Region: &region})
	return "https://" + service + strings.TrimPrefix(found.URI.Host, "sts") // it fails only for what is no RegionForm
}

func (s STS) request(ctx context.Context, query url.Values) (*http.Request, error) {
	endpoint := cmp.Or(s.Endpoint, Endpoint("sts", s.Region))
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(endpoint, "/")+"/?"+query.Encode(), nil)
	if err == nil {
		req.Header.Set(challengeHeader, s.Challenge)
	}
	return req, err
}

// Sign returns the query, signed with the credentials of the instance's profile.
func (s STS) Sign(ctx context.Context, metadataURL string) (string, error) {
	// The operator has asked for the metadata service, whatever the environment says.
	client := imds.New(
		imds.Options{
			Endpoint:          metadataURL,
			ClientEnableState: imds.ClientEnabled,
			HTTPClient:        &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		},
	)
	creds, err := ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = client }).Retrieve(ctx)
	if err != nil {
		return "", fault.New("give the instance a profile; its role needs no permission", "get the instance's credentials: %w", err)
	}
	req, err := s.request(ctx, url.Values{"Action": {action}, "Version": {"2011-06-15"}, "X-Amz-Expires": {"60"}})
	if err != nil {
		return "", err
	}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, creds, req, fmt.Sprintf("%x", sha256.Sum256(nil)), "sts", s.Region, time.Now())
	_, query, _ := strings.Cut(signed, "?")
	return query, err
}

var parameters = []string{
	"Action",
	"Version",
	"X-Amz-Algorithm",
	"X-Amz-Credential",
	"X-Amz-Date",
	"X-Amz-Expires",
	"X-Amz-Security-Token",
	"X-Amz-Signature",
	"X-Amz-SignedHeaders",
}

func parseQuery(text string) (url.Values, error) {
	query, err := url.ParseQuery(text)
	for name, values := range query {
		if len(values) != 1 || !slices.Contains(parameters, name) {
			err = ErrUnproved
		}
	}
	if err != nil || query.Get("Action") != action || query.Get("X-Amz-SignedHeaders") != "host;"+challengeHeader {
		return nil, fmt.Errorf("%w: it is not a signed %s over the challenge", ErrUnproved, action)
	}
	return query, nil
}

// Verify has STS confirm that the instance of d signed the query, as role.
func (s STS) Verify(ctx context.Context, signed string, d Document, role string) error {
	query, err := parseQuery(signed)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stsTimeout)
	defer cancel()
	req, err := s.request(ctx, query)
	if err != nil {
		return err
	}
	resp, err := http.DefaultTransport.RoundTrip(req) // unlike a client, it keeps the query out of errors
	if err != nil {
		return fault.New("let the CA reach STS, or set `sts-endpoint`", "ask STS: %w", err)
	}
	defer resp.Body.Close()
	var answer struct {
		ARN  string `xml:"GetCallerIdentityResult>Arn"`
		Code string `xml:"Error>Code"`
	}
	err = xml.NewDecoder(io.LimitReader(resp.Body, 16<<10)).Decode(&answer)
	if resp.StatusCode == http.StatusForbidden {
		return fmt.Errorf("%w: STS answered %.60q", ErrUnproved, answer.Code)
	}
	if err != nil || resp.StatusCode != http.StatusOK {
		return fmt.Errorf("STS answered %.40q %.60q", resp.Status, answer.Code)
	}
	// EC2 names the session after the instance.
	if _, who, _ := strings.Cut(answer.ARN, ":sts::"); who != d.Account+":assumed-role/"+role+"/"+d.Instance {
		return fmt.Errorf("%w: it is by %.200q, not by %s with the IAM role %s", ErrUnproved, answer.ARN, d.Instance, role)
	}
	return nil
}
