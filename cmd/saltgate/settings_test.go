package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
)

const secret = "Secret-123456"

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func sample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "settings", name+".yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// asPowerShell returns text as Windows PowerShell's > saves it.
func asPowerShell(text string) string {
	var saved []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		saved = binary.LittleEndian.AppendUint16(saved, unit)
	}
	return string(saved)
}

// checkSettings runs `saltgate config check`, and returns the flags of `saltgate up` as the file has set them.
func checkSettings(t *testing.T, text string) (*cobra.Command, error) {
	t.Helper()
	var checked *cobra.Command
	root := cli.Program(func() *cobra.Command {
		checked = program()
		return checked
	}).Commands()
	root.SetArgs([]string{"config", "check", write(t, text)})
	root.SetOut(t.Output())
	err := root.Execute()
	up, _, _ := checked.Find([]string{"up"})
	return up, err
}

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct{ text, flag, want string }{
		{sample(t, "log-level-warning"), "log-level", "warning"},
		{sample(t, "duration-days-hours"), "cert-lifetime", "36h"},
		{sample(t, "comma-space"), "trusted-proxy", "10.0.0.0/8,10.1.0.0/16"},
		{sample(t, "merge-key"), "region", "west"},
		{sample(t, "alias-in-list"), "nats-advertise", "tls://127.0.0.1:4222"},
		{"<<: {region: west}\nregion: east\n", "region", "east"},
		{"---\n---\nregion: west\n---\n", "region", "west"},
		{"region: >\n  west\n", "region", "west"},
		{"password: '!" + secret + "'\n", "password", "!" + secret},
		{"password: 0123\n", "password", "0123"},
		{"ca-advertise: ['[2001:db8::5]:4607', ca_1.internal.:4607]\n", "ca-advertise", "[2001:db8::5]:4607,ca_1.internal.:4607"},
		{asPowerShell("region: münchen\n"), "region", "münchen"},
	} {
		up, err := checkSettings(t, c.text)
		if err != nil {
			t.Errorf("%q: %v", c.text, err)
			continue
		}
		if got := up.Flags().Lookup(c.flag).Value.String(); got != c.want {
			t.Errorf("%q sets %s to %q, want %q", c.text, c.flag, got, c.want)
		}
	}
}

func TestMistakesInSettingsAreNamed(t *testing.T) {
	for _, c := range []struct{ text, cause, hint string }{
		{sample(t, "password-bang"), "line 1", "quotes"},
		{sample(t, "password-hash"), "line 1: password", "quotes"},
		{"password: &" + secret, "password", "quotes"},
		{"password: *" + secret, "alias", "quotes"},
		{"password: !!" + secret, "line 1", "quotes"},
		{"password: |" + secret, "invalid YAML", "quotes"},
		{"password: {" + secret + "}", "password", "quotes"},
		{"password: ' '", "password", "quotes"},
		{"{password:" + secret + "}", "no setting", "flag"},
		{"password:" + secret, "not a map", "space"},
		{"password-file:", "password-file", "remove the line"},
		{"root-password: ~", "root-password", "quotes"},
		{"page-password: #" + secret, "page-password", "quotes"},
		{"token: ''", "token", "quotes"},
		{sample(t, "url-port-out-of-range"), "line 1: url", "https://salt.example.com:8443"},
		{sample(t, "ca-advertise-no-port"), "line 2: ca-advertise", "host.internal:4607"},
		{sample(t, "nats-advertise-nonsense"), "line 1: nats-advertise", "tls://n1.internal:4222"},
		{"url: https://user:" + secret + "@salt.example.com", "url", "https://"},
		{"url: https://10.0.0.256", "url", "https://"},
		{"nats-url: tls://n1:0", "nats-url", "tls://"},
		{"ca-addr: https://ca:4607", "ca-addr", "host.internal:4607"},
		{"listen: 'a b:8443'", "listen", ":8443"},
		{"node-listen: 4222", "node-listen", ":8443"},
		{"route: [n1]", "route", "port"},
		{"host: n1:4222", "host", "no port"},
		{"source: 10.0.0.5/24", "source", "eth1"},
		{"metadata-url: localhost", "metadata-url", "http://"},
		{"trusted-proxy: 10.0.0.0/33", "trusted-proxy", "10.0.0.0/8"},
		{sample(t, "dir-tilde"), "dir", "full path"},
		{"log-file: ~/log", "log-file", "full path"},
		{"max-pending: 1,000", "max-pending", "digits"},
	} {
		_, err := checkSettings(t, c.text)
		switch {
		case err == nil:
			t.Errorf("%q is called valid", c.text)
		case !strings.Contains(err.Error(), c.cause) || !strings.Contains(fault.Hint(err), c.hint):
			t.Errorf("%q gave %q and the hint %q, want %q and %q", c.text, err, fault.Hint(err), c.cause, c.hint)
		case strings.Contains(err.Error(), secret):
			t.Errorf("%q gave %q, which shows the secret", c.text, err)
		}
	}
}

func TestASecretsFileReadsAlikeHoweverItIsSaved(t *testing.T) {
	utf16Bytes := strings.TrimRight(asPowerShell(secret+"\n"), "\r\n")
	for saved, want := range map[string]string{
		secret:                      secret,
		"\ufeff" + secret + "\r\n":  secret,
		asPowerShell(secret + "\n"): secret,
		"\x80\xff random bytes\n":   "\x80\xff random bytes",
		"\ufeff" + utf16Bytes:       utf16Bytes, // how the changelog keeps a password that was taken from UTF-16 byte by byte
	} {
		cmd := &cobra.Command{}
		read := cli.Secret(cmd, "token", "")
		if err := cmd.ParseFlags([]string{"--token-file", write(t, saved)}); err != nil {
			t.Fatal(err)
		}
		if got, err := read(); got != want || err != nil {
			t.Errorf("%q gave %q, %v", saved, got, err)
		}
	}
}
