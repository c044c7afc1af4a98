// Package joinline writes what is pasted on a new host: it fetches the shim, checks its hash, and runs its setup.
//
// The hash in the line is all that is trusted. So the download checks no certificate, which a gateway's own would fail.
package joinline

import (
	"embed"
	"slices"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// The lines of each script are joined into one, so each must end as a statement does.
//
//go:embed *.tmpl
var scripts embed.FS

// machines has what `uname -sm` prints, or Windows has in PROCESSOR_ARCHITECTURE.
var machines = map[[2]string]string{
	{"linux", "amd64"}: "Linux x86_64", {"linux", "arm64"}: "Linux aarch64",
	{"darwin", "amd64"}: "Darwin x86_64", {"darwin", "arm64"}: "Darwin arm64",
	{"windows", "amd64"}: "AMD64", {"windows", "arm64"}: "ARM64",
}

type download struct {
	caapi.Shim
	Machine string
}

// Shell returns the line for Linux and macOS.
func Shell(made caapi.TokenResponse) (string, error) {
	return write("shell.tmpl", made, `'\''`, "linux", "darwin")
}

// PowerShell returns the line for Windows.
func PowerShell(made caapi.TokenResponse) (string, error) {
	return write("powershell.tmpl", made, `''`, "windows")
}

// write takes how the script's language writes a quote between single quotes.
func write(script string, made caapi.TokenResponse, quote string, systems ...string) (string, error) {
	token, err := enrol.ParseToken(made.Token)
	if err != nil {
		return "", err
	}
	var downloads []download
	for _, shim := range made.Shims {
		machine := machines[[2]string{shim.OS, shim.Arch}]
		if machine != "" && slices.Contains(systems, shim.OS) && wire.IsSHA256(shim.SHA256) {
			downloads = append(downloads, download{shim, machine})
		}
	}
	if len(downloads) == 0 || len(token.Addresses.URLs) == 0 {
		return "", fault.New("on the CA's host, run `saltgate ca import-shims`", "the CA has no shim for %s", systems[0])
	}
	url := strings.TrimRight(token.Addresses.URLs[0], "/") + wire.ShimPath
	var text strings.Builder
	err = template.Must(template.ParseFS(scripts, script)).Execute(&text, struct {
		Token, URL string
		Downloads  []download
	}{token.Encode(), strings.ReplaceAll(url, "'", quote), downloads})
	return strings.Join(strings.Fields(text.String()), " "), err
}

// CloudInit returns user data that runs the line for Linux at the first boot.
func CloudInit(made caapi.TokenResponse) (string, error) {
	line, err := Shell(made)
	if err != nil {
		return "", err
	}
	text, err := yaml.Marshal(map[string][]string{"runcmd": {line}})
	return "#cloud-config\n" + strings.TrimSpace(string(text)), err
}

// SaltState returns a state that runs it. The line goes in on standard input, which keeps it out of the process list.
func SaltState(made caapi.TokenResponse) (string, error) {
	line, err := Shell(made)
	if err != nil {
		return "", err
	}
	arguments := []map[string]string{
		{"name": "sh"}, {"stdin": line}, {"output_loglevel": "quiet"}, {"creates": "/var/lib/saltgate-shim/cert.pem"}, {"order": "last"},
	}
	text, err := yaml.Marshal(map[string]map[string][]map[string]string{"saltgate-setup": {"cmd.run": arguments}})
	return "#!yaml\n" + strings.TrimSpace(string(text)), err
}
