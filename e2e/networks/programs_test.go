package networks

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
)

// config is one file of deploy/.
type config struct {
	program, file string
	// The lines that set its timers, if the program has them.
	idle, life, oldWorker string
}

var configs = []config{
	{"haproxy", "passthrough.cfg", "timeout tunnel 60s", "", "hard-stop-after 5m"},
	{"haproxy", "terminate.cfg", "timeout tunnel 60s", "", "hard-stop-after 5m"},
	{"nginx", "passthrough.conf", "proxy_timeout 60s", "", "worker_shutdown_timeout 5m"},
	{"nginx", "terminate.conf", "proxy_read_timeout 60s", "", "worker_shutdown_timeout 5m"},
	{"caddy", "terminate.Caddyfile", "", "stream_timeout 24h", "stream_close_delay 5m"},
	{"traefik", "passthrough.yaml", "", "", ""},
	{"traefik", "terminate.yaml", "", "", ""},
}

var haproxyPasses, haproxyEnds = configs[0], configs[1]

func (c config) mode() string { return strings.TrimSuffix(c.file, filepath.Ext(c.file)) }

func (c config) name() string { return c.program + "-" + c.mode() }

func (c config) passes() bool { return c.mode() == "passthrough" }

func (c config) gatewayFlags() []string {
	if c.passes() {
		return []string{"--proxy-protocol", "--trusted-proxy", "127.0.0.1"}
	}
	return []string{"--plain-http", "--trusted-proxy", "127.0.0.1"}
}

func (c config) version(l *lab.Lab) string {
	ask := "version"
	if c.program == "haproxy" || c.program == "nginx" {
		ask = "-v"
	}
	r := l.Try(c.program, ask)
	return regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(r.Out + r.Err)
}

// balancer is a program that runs a config.
type balancer struct {
	config
	*lab.Process
	lab      *lab.Lab
	dir      string
	addr     string
	front    string // what shims dial
	gateways []*lab.Gateway
	timers   map[string]time.Duration // by the line that sets each
}

func newBalancer(t *testing.T, l *lab.Lab, c config, gateways ...*lab.Gateway) *balancer {
	addr := l.Addr()
	_, port, _ := net.SplitHostPort(addr)
	certify(t, l, port)
	return &balancer{config: c, lab: l, dir: l.Path(port), addr: addr, front: addr, gateways: gateways, timers: map[string]time.Duration{}}
}

func (b *balancer) url() string { return "https://" + b.front }

func (b *balancer) path(name string) string { return filepath.Join(b.dir, name) }

// example matches what would take a test's program beyond loopback or its directory.
var example = regexp.MustCompile(`10\.0\.1\.|:443\b|\[::\]|example\.com|[ /]/(etc|run|var)/`)

// install copies a file of deploy/ with the test's addresses, paths and timers.
func (b *balancer) install(file string, gateways ...*lab.Gateway) {
	shipped, err := os.ReadFile(filepath.Join("..", "..", "deploy", b.program, file))
	b.lab.Check(err)
	host, _, _ := net.SplitHostPort(b.addr)
	var scratch string // nginx has these paths built in
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		scratch += fmt.Sprintf(" %s_temp_path %s;", kind, b.path(kind))
	}
	swaps := []string{
		"10.0.1.11:8443", gateways[0].Addr, "10.0.1.12:8443", gateways[len(gateways)-1].Addr,
		":::443 v4v6", b.addr, "[::]:443 ipv6only=off", b.addr, `":443"`, `"` + b.addr + `"`,
		"salt.example.com:443", b.addr, "salt.example.com", host, "bind [::]", "bind " + host,
		"/etc/traefik/saltgate.yaml", b.path(b.file), "\nhttp {", "\nhttp {" + scratch,
	}
	for _, dir := range []string{"/etc/ssl/salt/", "/run/haproxy/", "/run/", "/var/log/nginx/", "/var/lib/caddy/"} {
		swaps = append(swaps, dir, b.dir+"/")
	}
	if os.Getuid() != 0 { // only root can become another user
		swaps = append(swaps, "user haproxy", "", "group haproxy", "")
	}
	for line, length := range b.timers {
		if !strings.Contains(string(shipped), line) {
			b.lab.Fatalf("%s has no line %q", b.name(), line)
		}
		swaps = append(swaps, line, fmt.Sprintf("%s %.0fs", line[:strings.LastIndex(line, " ")], length.Seconds()))
	}
	text := strings.NewReplacer(swaps...).Replace(string(shipped))
	if left := example.FindString(strings.ReplaceAll(text, b.dir, "DIR")); left != "" {
		b.lab.Fatalf("%s still has %q", b.name(), left)
	}
	b.lab.Write(b.path("next"), text)
	b.lab.Check(os.Rename(b.path("next"), b.path(file)))
}

func (b *balancer) start() *balancer {
	b.install(b.file, b.gateways...)
	var args []string
	switch file := b.path(b.file); b.program {
	case "haproxy":
		args = []string{"-W", "-db", "-f", file}
	case "nginx":
		args = []string{"-c", file, "-e", "stderr", "-g", "daemon off;"}
	case "caddy":
		args = []string{"run", "--config", file, "--adapter", "caddyfile"}
	case "traefik":
		b.install("traefik.yaml", b.gateways...)
		args = []string{"--configfile", b.path("traefik.yaml")}
	}
	b.Process = b.lab.Daemon(
		b.name(),
		append([]string{"env", "XDG_DATA_HOME=" + b.dir, "XDG_CONFIG_HOME=" + b.dir, b.program}, args...)...).Start()
	return b
}

func (b *balancer) awaitReady() { b.lab.AwaitStatus(b.url()+"/readyz", http.StatusOK) }

// reload leaves only one gateway in the file, and has the program read it.
func (b *balancer) reload(only *lab.Gateway) {
	b.install(b.file, only)
	switch b.program {
	case "haproxy":
		b.lab.Check(syscall.Kill(b.PID(), syscall.SIGUSR2))
	case "nginx":
		b.lab.Check(syscall.Kill(b.PID(), syscall.SIGHUP))
	case "caddy":
		b.lab.Run("caddy", "reload", "--config", b.path(b.file), "--adapter", "caddyfile")
	case "traefik": // it watches the file
	}
}

// shutDownSessions has HAProxy cut every connection.
func (b *balancer) shutDownSessions() {
	conn, err := net.Dial("unix", b.path("admin.sock"))
	b.lab.Check(err)
	defer conn.Close()
	b.lab.Check(conn.SetDeadline(time.Now().Add(lab.Patience)))
	fmt.Fprintln(conn, "shutdown sessions server saltgate/gateway1; shutdown sessions server saltgate/gateway2")
	if answer, err := io.ReadAll(conn); err != nil || strings.TrimSpace(string(answer)) != "" {
		b.lab.Fatalf("%s answered %q, %v", b.name(), answer, err)
	}
}
