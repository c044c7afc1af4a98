package cloud

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// STS answers presigned GetCallerIdentity requests. It checks their signatures
// with code of its own, so that it shares no mistake with the signer.
type STS struct {
	Endpoint string

	account  string // of the CA
	mu       sync.Mutex
	sessions map[string]credentials // by access key
}

// credentials are as the metadata service gives them.
type credentials struct {
	Code            string
	AccessKeyID     string `json:"AccessKeyId"`
	SecretAccessKey string
	Token           string
	Expiration      time.Time

	account, arn string
}

func newSTS(t T, account string) *STS {
	s := &STS{account: account, sessions: map[string]credentials{}}
	s.Endpoint = serve(t, http.HandlerFunc(s.answer))
	return s
}

func (s *STS) assume(account, role, session string) credentials {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := credentials{
		"Success", "ASIA" + rand.Text()[:16], rand.Text(), rand.Text() + "+/=", time.Now().Add(6 * time.Hour).UTC(),
		account, "arn:aws:sts::" + account + ":assumed-role/" + role + "/" + session,
	}
	s.sessions[c.AccessKeyID] = c
	return c
}

func (s *STS) answer(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost { // the CA asks whose its own credentials are
		callerIs(w, s.account, "arn:aws:iam::"+s.account+":user/ca")
		return
	}
	query := r.URL.Query()
	key, scope, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	s.mu.Lock()
	c, known := s.sessions[key]
	s.mu.Unlock()
	signed, err := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	switch {
	case query.Get("Action") != "GetCallerIdentity":
		queryError(w, http.StatusBadRequest, "InvalidAction", "unknown action")
	case !known || query.Get("X-Amz-Security-Token") != c.Token:
		queryError(w, http.StatusForbidden, "InvalidClientTokenId", "the security token is invalid")
	case err != nil, time.Since(signed).Abs() > 15*time.Minute,
		scope != signed.Format("20060102")+"/"+Region+"/sts/aws4_request",
		query.Get("X-Amz-Signature") != signature(r, c.SecretAccessKey, scope):
		queryError(w, http.StatusForbidden, "SignatureDoesNotMatch", "the signature is wrong or has expired")
	default:
		callerIs(w, c.account, c.arn)
	}
}

func callerIs(w http.ResponseWriter, account, arn string) {
	_ = xml.NewEncoder(w).Encode(struct {
		XMLName xml.Name `xml:"https://sts.amazonaws.com/doc/2011-06-15/ GetCallerIdentityResponse"`
		ARN     string   `xml:"GetCallerIdentityResult>Arn"`
		Account string   `xml:"GetCallerIdentityResult>Account"`
	}{ARN: arn, Account: account})
}

// signature is Signature Version 4 of a request with no body.
func signature(r *http.Request, secret, scope string) string {
	query := r.URL.Query()
	query.Del("X-Amz-Signature")
	names := query.Get("X-Amz-SignedHeaders")
	lines := []string{r.Method, r.URL.EscapedPath(), strings.ReplaceAll(query.Encode(), "+", "%20")}
	for name := range strings.SplitSeq(names, ";") {
		value := r.Header.Get(name)
		if name == "host" {
			value = r.Host
		}
		lines = append(lines, name+":"+value)
	}
	canonical := strings.Join(append(lines, "", names, fmt.Sprintf("%x", sha256.Sum256(nil))), "\n")
	text := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", query.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))
	sum := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(scope, "/"), text) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", sum)
}
