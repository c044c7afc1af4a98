package natsd

import (
	"errors"
	"io"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Stock describes one node of a stock nats-server cluster.
type Stock struct {
	Name          string
	Listen        string
	StoreDir      string
	Identity      string // directory, on that node, of its certificate
	ClusterListen string
	Routes        []string // host:port of the nodes; none for a lone server
	RouteSecret   string
	Accounts      *Accounts
}

// Write writes the node's configuration file.
func (s Stock) Write(w io.Writer) error {
	// Every minion's certificate is under the same root, so TLS alone would let
	// one join the cluster as a node.
	if len(s.Routes) > 0 && s.RouteSecret == "" {
		return errors.New("a cluster needs a secret for its routes")
	}
	for _, text := range append([]string{s.Name, s.Listen, s.StoreDir, s.Identity, s.ClusterListen}, s.Routes...) {
		if !strconv.CanBackquote(text) {
			return fault.New("leave it out", "%q has a character that NATS's configuration cannot hold", text)
		}
	}
	if !strconv.CanBackquote(s.RouteSecret) {
		return fault.New("leave it out", "the secret of the routes has a character that NATS's configuration cannot hold")
	}
	operator, err := s.Accounts.operatorToken()
	if err != nil {
		return err
	}
	first, err := s.Accounts.firstEdition()
	if err != nil {
		return err
	}
	login, err := s.Accounts.migrationLogin()
	if err != nil {
		return err
	}
	quote := func(text string) string { return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"` }
	return template.Must(template.New("").Funcs(template.FuncMap{
		"q": quote,
		"route": func(host string) string {
			return quote((&url.URL{Scheme: "nats-route", User: url.UserPassword("route", s.RouteSecret), Host: host}).String())
		},
		"file": func(name string) string { return quote(filepath.Join(s.Identity, name)) },
	}).Parse(stockTemplate)).Execute(w, struct {
		Stock
		Operator, System, AccountDir, LoginLine        string
		Preload                                        map[string]string
		BufferedMessages, BufferedBytes, Subscriptions int64
		MaxStore, MaxLoginLine, ClosedClients          int64
	}{
		Stock: s, Operator: operator, System: s.Accounts.system.public, AccountDir: filepath.Join(s.StoreDir, "accounts"),
		Preload:  map[string]string{s.Accounts.main.public: first.main, s.Accounts.system.public: first.system},
		MaxStore: maxStore, MaxLoginLine: maxLoginLine, ClosedClients: closedClients,
		BufferedMessages: maxBufferedMessages, BufferedBytes: maxBufferedBytes, Subscriptions: maxSubscriptions, LoginLine: loginLine + login,
	})
}

const stockTemplate = `# Written by "saltgate ca nats-config". Keep it private: it holds the secret of the routes.
server_name: {{q .Name}}
listen: {{q .Listen}}
max_control_line: {{.MaxLoginLine}}
max_closed_clients: {{.ClosedClients}}
max_subscriptions: {{.Subscriptions}}

jetstream {
  store_dir: {{q .StoreDir}}
  # Without this, a power cut loses jobs, cancellations and audit records that were acknowledged.
  sync_interval: always
  # The streams have limits of their own. Without this, NATS would demand room for all of them from the start.
  max_file_store: {{.MaxStore}}
  # Without these, one fleet's flood would keep the disk busy for minutes.
  max_buffered_msgs: {{.BufferedMessages}}
  max_buffered_size: {{.BufferedBytes}}
}

tls {
  cert_file: {{file "cert.pem"}}
  key_file: {{file "key.pem"}}
  ca_file: {{file "root.pem"}}
  min_version: "1.3"
  verify: true
  timeout: 10
}
{{if .Routes}}
cluster {
  name: "saltgate"
  listen: {{q .ClusterListen}}
  authorization { user: "route", password: {{q .RouteSecret}}, timeout: 10 }
  routes: [
{{- range .Routes}}
    {{route .}}
{{- end}}
  ]
  tls {
    cert_file: {{file "cert.pem"}}
    key_file: {{file "key.pem"}}
    ca_file: {{file "root.pem"}}
    min_version: "1.3"
    timeout: 10
  }
  ping_interval: "2s"
  ping_max: 3
}
{{end}}
# The CA signs each login. It also gives the nodes the accounts, which say what each role may do, and who is revoked.
operator: {{q .Operator}}
system_account: {{q .System}}
authorization { timeout: 10 }
resolver {
  type: full
  dir: {{q .AccountDir}}
  interval: "1s"
}
# These admit no service. They count only until the node has newer ones, from the CA or from another node.
resolver_preload {
{{- range $key, $account := .Preload}}
  {{$key}}: {{q $account}}
{{- end}}
}

# With this the node brings in the streams of an earlier release. It ends when the CA first uses the cluster.
{{.LoginLine}}
`
