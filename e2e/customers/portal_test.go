package customers

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// description is the parts of docs/openapi.json that the tests use.
type description struct {
	Paths      map[string]struct{ Post operation }
	Components struct{ Schemas map[string]*jsonschema.Schema }
}

type operation struct {
	Roles       []identity.Role `json:"x-roles"`
	RequestBody body
	Responses   map[string]body
}

type body struct {
	Content map[string]struct{ Schema *jsonschema.Schema }
}

func (d description) schemaOf(b body) *jsonschema.Schema {
	return d.Components.Schemas[strings.TrimPrefix(b.Content["application/json"].Schema.Ref, "#/components/schemas/")]
}

// portal calls the API with Go's plain HTTP client, as a provider's own program would. It holds each answer to the description.
type portal struct {
	*lab.Lab
	api    description
	client *http.Client
}

func newPortal(l *lab.Lab, dir string) portal {
	self, err := identity.Load(dir)
	l.Check(err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{*self.TLS()}, MinVersion: tls.VersionTLS13}
	config.RootCAs.AddCert(self.Trust.Root)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, Timeout: lab.Patience}
	return portal{l, lab.Decode[description](l, labtest.Read("../../docs/openapi.json")), client}
}

func (p portal) try(path, request string) (status int, answer string) {
	p.Helper()
	resp, err := p.client.Post("https://"+p.CAAddr+path, "application/json", strings.NewReader(request)) //nolint:noctx // it has a time limit
	p.Check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	p.Check(err)
	schema := p.api.Components.Schemas["Problem"]
	if resp.StatusCode == http.StatusOK {
		schema = p.api.schemaOf(p.api.Paths[path].Post.Responses["200"])
	}
	resolved, err := schema.Resolve(nil)
	p.Check(err)
	if err := resolved.Validate(lab.Decode[map[string]any](p.Lab, string(text))); err != nil {
		p.Errorf("the answer of %s is not as described: %v\n%s", path, err, text)
	}
	return resp.StatusCode, string(text)
}

func (p portal) call(path, request string) string {
	p.Helper()
	status, answer := p.try(path, request)
	if status != http.StatusOK {
		p.Fatalf("%s with %s: %d %s", path, request, status, answer)
	}
	return answer
}

// token returns a new token for what the fields say.
func (p portal) token(fields string) string {
	p.Helper()
	return lab.Decode[struct{ Token string }](p.Lab, p.call("/v1/tokens/create", `{"uses": 1, "ttl_seconds": 600, `+fields+`}`)).Token
}

// pages returns the items of a list, one to a page.
func (p portal) pages(path string) (items []string) {
	p.Helper()
	for cursor := ""; ; {
		page := lab.Decode[struct {
			Items []json.RawMessage
			Next  string
		}](p.Lab, p.call(path, `{"limit": 1, "cursor": "`+cursor+`"}`))
		for _, item := range page.Items {
			items = append(items, string(item))
		}
		if cursor = page.Next; cursor == "" {
			return items
		}
	}
}
