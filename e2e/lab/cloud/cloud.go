// Package cloud has loopback doubles of the services by which hosts join with no
// token. They follow the makers' documents, and are never part of the product.
package cloud

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"encoding/xml"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"
)

// Region is where everything is.
const Region = "eu-west-1"

// T is the part of testing.T that the doubles need.
type T interface {
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func check(t T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// serve returns the URL of a server that ends with t.
func serve(t T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections() // ends long polls
		server.Close()
	})
	return server.URL
}

// AWS is one queue, and the services around it.
type AWS struct {
	Queue       *Queue
	Scaling     *Scaling
	STS         *STS
	Failing     *Failing // stands for EC2 and SNS, whose good answers come from moto in e2e/clouds
	Certificate string   // in PEM, of the key that signs identity documents

	t        T
	key      *rsa.PrivateKey
	metadata *metadata
}

// NewAWS starts the doubles, with a queue that belongs to account.
func NewAWS(t T, account string) *AWS {
	key, err := rsa.GenerateKey(rand.Reader, 1024) //nolint:gosec // the size of AWS's own
	check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	return &AWS{
		Queue: newQueue(t, account), Scaling: newScaling(t), STS: newSTS(t, account), Failing: newFailing(t),
		Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		t:           t, key: key, metadata: newMetadata(t),
	}
}

// Failing is a service that denies every call, or is too busy for it.
type Failing struct {
	Endpoint string
	Busy     atomic.Bool
}

func newFailing(t T) *Failing {
	f := &Failing{}
	f.Endpoint = serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if f.Busy.Load() {
			queryError(w, http.StatusServiceUnavailable, "RequestLimitExceeded", "request limit exceeded")
			return
		}
		queryError(w, http.StatusForbidden, "AccessDenied", "not authorized")
	}))
	return f
}

// queryError is a failure in AWS's query protocol.
func queryError(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(struct {
		XMLName xml.Name `xml:"ErrorResponse"`
		Code    string   `xml:"Error>Code"`
		Message string   `xml:"Error>Message"`
	}{Code: code, Message: message})
}
