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
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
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
	Fleets        []string
}

type login struct {
	User string
	bus.Permissions
}

// Write writes the node's configuration file.
func (s Stock) Write(w io.Writer) error {
	// Every minion's certificate is under the same root, so TLS alone would let
	// one join the cluster as a node.
	if len(s.Routes) > 0 && s.RouteSecret == "" {
		return errors.New("a cluster needs a secret for its routes")
	}
	names := []identity.Name{
		identity.NewName(identity.CA, "", ""),
		identity.NewName(identity.Gateway, "", ""),
		identity.NewName(identity.Admin, "", ""),
	}
	for _, fleet := range s.Fleets {
		if err := identity.CheckFleet(fleet); err != nil {
			return err
		}
		names = append(names, identity.NewName(identity.Bridge, fleet, ""))
	}
	for _, text := range append([]string{s.Name, s.Listen, s.StoreDir, s.Identity, s.ClusterListen}, s.Routes...) {
		if !strconv.CanBackquote(text) {
			return fault.New("leave it out", "%q has a character that NATS's configuration cannot hold", text)
		}
	}
	if !strconv.CanBackquote(s.RouteSecret) {
		return fault.New("leave it out", "the secret of the routes has a character that NATS's configuration cannot hold")
	}
	var logins []login
	for _, name := range names {
		permissions, _ := bus.PermissionsOf(name)
		logins = append(logins, login{name.Login().String(), permissions})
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
		Logins   []login
		System   string
		MaxStore int64
	}{s, logins, identity.NewName(identity.NATS, "", "").Login().String(), maxStore})
}

const stockTemplate = `# Written by "saltgate ca nats-config". Write it again when a fleet is added: "saltgate nats" takes it up by
# itself, and a stock nats-server on a reload. Keep it private: it holds the secret of the routes.
server_name: {{q .Name}}
listen: {{q .Listen}}

jetstream {
  store_dir: {{q .StoreDir}}
  # Without this, a power cut loses jobs, cancellations and audit records that were acknowledged.
  sync_interval: always
  # The streams have limits of their own. Without this, NATS would demand room for all of them from the start.
  max_file_store: {{.MaxStore}}
}

tls {
  cert_file: {{file "cert.pem"}}
  key_file: {{file "key.pem"}}
  ca_file: {{file "root.pem"}}
  min_version: "1.3"
  verify_and_map: true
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
# A node's own certificate logs in here, to manage the cluster.
system_account: SYS
accounts { SYS { users: [{user: {{q .System}}}] } }

authorization {
  timeout: 10
  users: [
{{- range .Logins}}
    {
      user: {{q .User}}
      permissions {
        publish { allow: [
{{- range .Publish}}
          {{q .}}
{{- end}}
        ] }
        subscribe { allow: [
{{- range .Subscribe}}
          {{q .}}
{{- end}}
        ] }
      }
    }
{{- end}}
  ]
}
`
