// Package awsid checks an EC2 instance's claims about itself: its identity
// document, and a fresh proof by way of STS.
package awsid

import (
	"crypto/x509"
	_ "embed"
	"encoding/json"
	"encoding/pem"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

//go:embed regions.pem
var regionsPEM string

// signers are kept by region, since partitions number their accounts apart.
var signers = sync.OnceValue(func() map[string][]*x509.Certificate {
	all := map[string][]*x509.Certificate{}
	for _, entry := range strings.Split(regionsPEM, "\nregion ")[1:] {
		region, text, _ := strings.Cut(entry, "\n")
		if block, _ := pem.Decode([]byte(text)); block != nil {
			if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
				all[region] = append(all[region], cert)
			}
		}
	}
	return all
})

// The forms of AWS's names. Each is safe in a record's key and in a host name.
var (
	AccountForm  = regexp.MustCompile(`^[0-9]{12}$`)
	InstanceForm = regexp.MustCompile(`^i-[0-9a-z]{1,32}$`)
	RegionForm   = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+){1,2}-[0-9]+$`)
)

// Document is what an instance identity document says.
type Document struct {
	Account  string    `json:"accountId"`
	Instance string    `json:"instanceId"`
	Region   string    `json:"region"`
	Zone     string    `json:"availabilityZone"`
	IP       string    `json:"privateIp"`
	Started  time.Time `json:"pendingTime"`
}

// Read parses a document, and does not verify it.
func Read(text []byte) (d Document, err error) {
	err = json.Unmarshal(text, &d)
	if err != nil || !AccountForm.MatchString(d.Account) || !InstanceForm.MatchString(d.Instance) || !RegionForm.MatchString(d.Region) {
		return Document{}, fault.WithHint(errors.New("that is no instance identity document"), "check --metadata-url")
	}
	return d, nil
}

// Verify returns the document if AWS, or the holder of one of extra, signed it.
func Verify(text, signature []byte, extra []*x509.Certificate) (Document, error) {
	d, err := Read(text)
	if err != nil {
		return d, err
	}
	if !slices.ContainsFunc(slices.Concat(signers()[d.Region], extra), func(cert *x509.Certificate) bool {
		return cert.CheckSignature(x509.SHA256WithRSA, text, signature) == nil
	}) {
		return Document{}, fault.New("if the region is new, add its certificate as `certificates` in the CA's rules",
			"the identity document does not have AWS's signature for %s", d.Region)
	}
	return d, nil
}
