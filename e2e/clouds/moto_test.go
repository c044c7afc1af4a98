package clouds

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/cloud"
)

const account = "123456789012" // moto's own

// moto is a running moto_server, as its account's administrator sees it.
type moto struct {
	*lab.Lab
	url   string
	admin aws.Credentials
}

// form is the parameters of a call in AWS's query protocol.
type form map[string]string

func startMoto(l *lab.Lab) *moto {
	port := fmt.Sprint(l.Port())
	m := &moto{Lab: l, url: "http://127.0.0.1:" + port, admin: aws.Credentials{AccessKeyID: "none", SecretAccessKey: "none"}}
	l.Daemon("moto", "moto_server", "-H", "127.0.0.1", "-p", port).Start()
	l.AwaitStatus(m.url+"/moto-api/", http.StatusOK)
	m.admin = m.newUser("admin", `{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}`)
	return m
}

func (m *moto) newUser(name, policy string) aws.Credentials {
	m.call("iam", "CreateUser", form{"UserName": name})
	m.call("iam", "PutUserPolicy", form{"UserName": name, "PolicyName": name, "PolicyDocument": policy})
	key := m.call("iam", "CreateAccessKey", form{"UserName": name})
	return aws.Credentials{AccessKeyID: texts(key, "AccessKeyId")[0], SecretAccessKey: texts(key, "SecretAccessKey")[0]}
}

// enforce has moto check the signature and the permission of every later call.
func (m *moto) enforce() {
	m.post("moto", "/moto-api/reset-auth", http.Header{"Content-Type": {"text/plain"}}, "0")
}

func (m *moto) post(service, path string, header http.Header, body string) string {
	m.Helper()
	req, err := http.NewRequest(http.MethodPost, m.url+path, strings.NewReader(body))
	m.Check(err)
	req.Header = header
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	m.Check(v4.NewSigner().SignHTTP(req.Context(), m.admin, req, sum, service, cloud.Region, time.Now()))
	return send(m.Lab, &http.Client{Timeout: lab.Patience}, req)
}

// call returns the XML of an answer.
func (m *moto) call(service, action string, parameters form) string {
	m.Helper()
	values := url.Values{"Action": {action}}
	for name, value := range parameters {
		values.Set(name, value)
	}
	return m.post(service, "/", http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}, values.Encode())
}

func (m *moto) callEventBridge(action, body string) {
	m.Helper()
	m.post("events", "/", http.Header{"Content-Type": {"application/x-amz-json-1.1"}, "X-Amz-Target": {"AWSEvents." + action}}, body)
}

// texts returns what each element of that name holds.
func texts(answer, element string) (all []string) {
	for _, match := range regexp.MustCompile("<"+element+">([^<]*)<").FindAllStringSubmatch(answer, -1) {
		all = append(all, match[1])
	}
	return all
}
