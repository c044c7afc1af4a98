package tunnel

import (
	"net/url"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/fault"
)

func setEnvironment(t *testing.T, settings string) {
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func TestTheProxyIsChosenAlikeWithoutTheEnvironment(t *testing.T) {
	const salt = "https://salt.example.com"
	for _, c := range []struct {
		env          string
		options      Options
		target, want string
	}{
		{"", Options{}, salt, ""},
		{"https_proxy=b:1 HTTPS_PROXY=a:1 ALL_PROXY=c:1", Options{}, salt, "a:1"}, // on Windows the second replaces the first
		{"https_proxy=b:1", Options{}, salt, "b:1"},
		{"HTTP_PROXY=a:1", Options{}, salt, ""},
		{"HTTP_PROXY=a:1 HTTPS_PROXY=b:1", Options{}, "http://salt.example.com", "a:1"},
		{"ALL_PROXY=socks5://c", Options{}, salt, "socks5://c"},
		{"HTTPS_PROXY=a:1", Options{Proxy: "flag:1"}, salt, "flag:1"},
		{"HTTPS_PROXY=a:1", Options{Proxy: "none"}, salt, ""},
		{"HTTPS_PROXY=a:1", Options{}, "https://127.0.0.1", ""},
		{"", Options{Proxy: "flag:1"}, "https://localhost", "flag:1"},
		{"HTTPS_PROXY=a:1 NO_PROXY=other.com,example.com", Options{}, salt, ""},
		{"HTTPS_PROXY=a:1 NO_PROXY=ample.com", Options{}, salt, "a:1"},
		{"HTTPS_PROXY=a:1 no_proxy=*", Options{}, salt, ""},
		{"HTTPS_PROXY=a:1 NO_PROXY=salt.example.com:8443", Options{}, salt, "a:1"},
		{"HTTPS_PROXY=a:1 NO_PROXY=10.0.0.0/8", Options{}, "https://10.1.2.3", ""},
		{"HTTPS_PROXY=a:1 NO_PROXY=2001:db8::/32", Options{}, "https://[2001:db8::1]:8443", ""},
		{"HTTPS_PROXY=a:1 NO_PROXY=*", Options{NoProxy: "other.com"}, salt, "a:1"},
		{"NO_PROXY=example.com", Options{Proxy: "flag:1"}, salt, ""},
		{"NO_PROXY=::1", Options{Proxy: "flag:1"}, "https://[::1]:8443", ""},
	} {
		target, _ := url.Parse(c.target)
		setEnvironment(t, c.env)
		stored, err := c.options.Portable([]string{c.target})
		atJoin := c.options.proxyText(target)
		setEnvironment(t, "")
		if later := stored.proxyText(target); err != nil || atJoin != c.want || later != c.want {
			t.Errorf("%+v: join used %q and the service %q, %v", c, atJoin, later, err)
		}
	}
}

func TestABadProxyIsRefusedWithoutItsPassword(t *testing.T) {
	for _, text := range []string{
		"ftp://ann:sesame@proxy", "http://ann:sesame@", "ann:sesame", "http://ann:se/sesame@proxy", "http://ann:1#sesame@proxy",
		"http://ann:1?sesame@proxy", "http://ann:%sesame@proxy", "http://ann:sesame@proxy/proxy.pac",
	} {
		if _, err := (Options{Proxy: text}).Dialer(); fault.Hint(err) == "" || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
