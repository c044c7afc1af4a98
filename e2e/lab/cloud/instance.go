package cloud

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Instance is an EC2 instance.
type Instance struct {
	Account, Group string
	Started        time.Time // now, by default
	Role           string    // of its profile, if it has one
	Session        string    // the name of its session in that role; its id, by default
	WrongSecret    bool      // its credentials have a secret that STS did not issue

	ID          string // Boot makes one up, if there is none
	MetadataURL string // Boot sets it
}

// metadata serves many instances, each under a path of its own.
type metadata struct {
	url    string
	mux    *http.ServeMux
	booted atomic.Int64
}

func newMetadata(t T) *metadata {
	mux := http.NewServeMux()
	return &metadata{url: serve(t, mux), mux: mux}
}

// Boot gives i an id and a metadata service. It sends no notice.
func (a *AWS) Boot(i Instance) *Instance {
	n := a.metadata.booted.Add(1)
	i.ID = cmp.Or(i.ID, fmt.Sprintf("i-%017x", n))
	document, err := json.MarshalIndent(map[string]string{
		"accountId": i.Account, "instanceId": i.ID, "region": Region, "availabilityZone": Region + "a",
		"privateIp": fmt.Sprintf("10.0.%d.%d", n/256, n%256), "imageId": "ami-0abcdef1234567890", "instanceType": "t3.micro",
		"pendingTime": cmp.Or(i.Started, time.Now()).UTC().Format(time.RFC3339), "version": "2017-09-30",
	}, "", "  ")
	check(a.t, err)
	sum := sha256.Sum256(document)
	sig, err := rsa.SignPKCS1v15(nil, a.key, crypto.SHA256, sum[:])
	check(a.t, err)
	var lines []string
	for line := range slices.Chunk(sig, 57) {
		lines = append(lines, base64.StdEncoding.EncodeToString(line))
	}
	service := imds{rand.Text(), map[string]string{
		"/latest/dynamic/instance-identity/document":  string(document),
		"/latest/dynamic/instance-identity/signature": strings.Join(lines, "\n"),
	}}
	if i.Role == "" {
		a.metadata.mux.Handle("/"+i.ID+"/", http.StripPrefix("/"+i.ID, service))
		i.MetadataURL = a.metadata.url + "/" + i.ID
		return &i
	}
	session := a.STS.assume(i.Account, i.Role, cmp.Or(i.Session, i.ID))
	if i.WrongSecret {
		session.SecretAccessKey = rand.Text()
	}
	text, err := json.Marshal(session)
	check(a.t, err)
	const profile = "/latest/meta-data/iam/security-credentials/"
	service.files[profile], service.files[profile+i.Role] = i.Role, string(text)
	i.MetadataURL = serve(a.t, service) // the SDK takes no path in an endpoint
	return &i
}

// imds is one instance's metadata service, with version 1 turned off.
type imds struct {
	token string
	files map[string]string
}

func (s imds) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const ttlHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	ttl, _ := strconv.Atoi(r.Header.Get(ttlHeader))
	text, found := s.files[r.URL.Path]
	switch {
	case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" && ttl > 0 && ttl <= 21600:
		w.Header().Set(ttlHeader, strconv.Itoa(ttl))
		_, _ = io.WriteString(w, s.token)
	case r.Method != http.MethodGet:
		w.WriteHeader(http.StatusBadRequest)
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != s.token:
		w.WriteHeader(http.StatusUnauthorized)
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, text)
	}
}
