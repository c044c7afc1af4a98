package cloud

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Issuer is an OpenID provider, over HTTPS.
type Issuer struct {
	URL    string
	Root   string // in PEM, of its HTTPS certificate
	KeySet string // what it serves at its jwks_uri

	t      T
	signer jose.Signer
}

// Claims is what a token says. Left empty, its issuer and times are good ones.
type Claims struct {
	jwt.Claims
	Kubernetes map[string]map[string]string `json:"kubernetes.io,omitempty"`
	Google     map[string]map[string]string `json:"google,omitempty"`
	Resource   string                       `json:"xms_mirid,omitempty"`
	Machine    string                       `json:"xms_az_rid,omitempty"`
}

// NewIssuer starts one. All name their keys alike, so only a signature tells them apart.
func NewIssuer(t T) *Issuer {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	key := jose.JSONWebKey{Key: private, KeyID: "first", Algorithm: string(jose.RS256), Use: "sig"}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, new(jose.SignerOptions).WithType("JWT"))
	check(t, err)
	keys, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
	check(t, err)

	mux := http.NewServeMux()
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	discovery := encode(map[string]string{"issuer": server.URL, "jwks_uri": server.URL + "/keys"})
	mux.HandleFunc(
		"GET /.well-known/openid-configuration",
		func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, discovery) },
	)
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(keys) })
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &Issuer{server.URL, string(root), string(keys), t, signer}
}

func (i *Issuer) sign(c Claims) (string, error) {
	if c.Issuer == "" {
		c.Issuer = i.URL
	}
	if c.IssuedAt == nil {
		c.IssuedAt = jwt.NewNumericDate(time.Now())
	}
	if c.Expiry == nil {
		c.Expiry = jwt.NewNumericDate(c.IssuedAt.Time().Add(time.Hour))
	}
	return jwt.Signed(i.signer).Claims(c).Serialize()
}

// Token is one such as Kubernetes projects into a pod.
func (i *Issuer) Token(c Claims) string {
	token, err := i.sign(c)
	check(i.t, err)
	return token
}

// GCP returns the URL of the metadata service of an instance with these claims.
func (i *Issuer) GCP(c Claims) string {
	return serve(i.t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, query := c, r.URL.Query()
		c.Audience = query["audience"]
		if query.Get("format") != "full" {
			c.Google = nil
		}
		token, err := i.sign(c)
		if err != nil || r.URL.Path != "/computeMetadata/v1/instance/service-accounts/default/identity" ||
			r.Header.Get("Metadata-Flavor") != "Google" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_, _ = io.WriteString(w, token)
	}))
}

// Azure returns the URL of the metadata service of a machine with these claims.
func (i *Issuer) Azure(c Claims) string {
	return serve(i.t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, query := c, r.URL.Query()
		c.Audience = query["resource"]
		token, err := i.sign(c)
		if err != nil || r.URL.Path != "/metadata/identity/oauth2/token" || query.Get("api-version") != "2018-02-01" ||
			r.Header.Get("Metadata") != "true" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"access_token": token, "token_type": "Bearer", "expires_in": "3599"})
	}))
}
