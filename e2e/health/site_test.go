//go:build linux

// Package health breaks an installation in many ways, and checks that doctor, status, the page and the alerts tell the
// same truth.
package health

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/health"
)

func TestMain(m *testing.M) {
	os.Exit(labtest.MainInNamespaces(m, "ip link set lo up", "mount -t tmpfs tmpfs /mnt && nft add table inet trial"))
}

// site has two of each part but the CA. The centre, the first master's cache and web1's shim each have a small disk.
type site struct {
	*lab.Lab
	balancer   lab.HAProxy
	nodes      []lab.Node
	a, b       *lab.Master
	web1, web2 *lab.Minion

	// Gateways and bridges each reach NATS through a relay, so that either link can be cut alone.
	gatewaysNATS, bridgesNATS string
	pageURL, prometheus       string
}

func newSite(t *testing.T, l *lab.Lab, hasCluster bool) *site {
	if labtest.NoNamespaces != "" {
		labtest.Skip(t, labtest.NoNamespaces)
	}
	labtest.Need(t, "haproxy", "prometheus")
	s := &site{Lab: l}
	s.Mount(s.CADir, "1g")
	metrics := s.Addr()
	var gatewayFlags, bridgeFlags []string
	if hasCluster {
		s.Admin("ca", "init", "--url", s.URL)
		s.nodes = s.StartCluster()
		s.StartCA("--metrics-listen", metrics, "--nats-url", lab.URLs(s.nodes, 0))
	} else {
		s.StartCA("--metrics-listen", metrics, "--nats-advertise", "tls://"+s.NATSAddr)
		s.gatewaysNATS, s.bridgesNATS = s.relay("gateways"), s.relay("bridges")
		gatewayFlags, bridgeFlags = []string{"--nats-url", "tls://" + s.gatewaysNATS}, []string{"--nats-url", "tls://" + s.bridgesNATS}
	}
	s.balancer = s.StartHAProxy(s.URL, s.AddGateway(gatewayFlags...), s.AddGateway(gatewayFlags...))
	s.Write(filepath.Join(s.Files(labtest.Fleet), "top.sls"), "base: {}\n")
	s.a, s.b = s.NewMaster(labtest.Fleet), s.NewMaster(labtest.Fleet)
	s.Mount(cacheOf(s.a), "128m")
	s.a.Start(bridgeFlags...)
	s.b.Start(bridgeFlags...)
	s.web1, s.web2 = s.NewMinion(labtest.Fleet, "web1", ""), s.NewMinion(labtest.Fleet, "web2", "")
	s.Mount(s.web1.ShimDir, "32m")
	s.web1.Join().Start()
	s.web2.Join().Start()
	s.startWatchers(metrics)
	s.Settle()
	return s
}

func cacheOf(m *lab.Master) string { return filepath.Join(m.Dir, "cache") }

func (s *site) relay(name string) string {
	address, path := s.Addr(), s.Path(name+".cfg")
	s.Write(path, fmt.Sprintf("listen relay\n  bind %s\n  timeout connect 2s\n  timeout client 1m\n  timeout server 1m\n  server nats %s\n", address, s.NATSAddr))
	s.Daemon("relay of "+name, "haproxy", "-db", "-f", path).Start()
	return address
}

// startWatchers runs the page in a process of its own, and Prometheus with the shipped alerts.
func (s *site) startWatchers(metrics string) {
	address, password := s.Addr(), rand.Text()
	s.pageURL, s.prometheus = "http://admin:"+password+"@"+address, s.Addr()
	s.Daemon("page", s.Saltgate, "page", "--dir", s.CADir, "--page-listen", address, "--page-password", password).Start()
	rules, err := filepath.Abs("../../deploy/prometheus/alerts.yaml")
	s.Check(err)
	s.Write(s.Path("prometheus.yaml"), fmt.Sprintf(`global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: saltgate, static_configs: [{targets: [%s]}]}]
`, rules, metrics))
	s.Daemon("prometheus", "prometheus", "--config.file", s.Path("prometheus.yaml"), "--storage.tsdb.path", s.Path("tsdb"),
		"--web.listen-address", s.prometheus).Start()
}

// answer is what each of the four must say.
type answer struct {
	state health.State
	cause fault.Cause
}

var well = answer{state: health.Well}

func (want answer) unless(who string, got health.Health) error {
	return lab.Unless(got.State == want.state && got.Cause == want.cause, "%s says %s %s: %s", who, got.State, got.Cause, got.Why)
}

func (s *site) statusSays(want answer) error {
	got := lab.Decode[admin.Status](s.Lab, s.TryAdmin("status", "--json").Out).Health
	if want != well && (got.Why == "" || got.Next == "") {
		return fmt.Errorf("status gives no reason or next step: %+v", got)
	}
	return want.unless("status", got)
}

var pageHealth = regexp.MustCompile(`id="health" class="state (\w+)"[^>]* data-cause="([\w-]*)"`)

func (s *site) pageSays(want answer) error {
	found := pageHealth.FindStringSubmatch(s.Fetch(s.pageURL))
	if found == nil {
		return errors.New("the page shows no health")
	}
	return want.unless("the page", health.Health{State: health.State(found[1]), Cause: fault.Cause(found[2])})
}

// alertsSay goes by the worst that fires.
func (s *site) alertsSay(want answer) error {
	type result struct{ Metric health.Health }
	text := s.Fetch("http://" + s.prometheus + "/api/v1/query?query=" + url.QueryEscape(`ALERTS{alertstate="firing", state!=""}`))
	var firing []health.Health
	for _, alert := range lab.Decode[struct{ Data struct{ Result []result } }](s.Lab, text).Data.Result {
		firing = append(firing, alert.Metric)
	}
	worst := health.Worst(firing...)
	if i := slices.IndexFunc(firing, func(h health.Health) bool { return h.State == worst.State && h.Cause == want.cause }); i >= 0 {
		worst = firing[i]
	}
	return want.unless("the alerts", worst)
}

type diagnosis struct {
	doctor.Report
	Health health.Health
	status int
}

func (s *site) doctor(flags ...string) diagnosis {
	r := s.TryAdmin(append([]string{"doctor", "--json"}, flags...)...)
	if r.Out == "" {
		return diagnosis{Health: health.Health{Why: r.Err}, status: r.Status}
	}
	d := lab.Decode[diagnosis](s.Lab, r.Out)
	d.status = r.Status
	return d
}

// doctorSays wants it to fail with that cause whenever no job would run, and to have run one whenever it passes.
func (s *site) doctorSays(want answer, mustFail bool) error {
	d := s.doctor()
	if err := want.unless("the doctor", d.Health); err != nil {
		return err
	}
	last := d.Steps[len(d.Steps)-1]
	if mustFail {
		return lab.Unless(d.status != 0 && d.Cause == want.cause, "the doctor ends with %d: %+v", d.status, last)
	}
	return lab.Unless(d.status == 0 && last.Step == doctor.Job && len(last.Hops) == 4, "the doctor ends with %d: %+v", d.status, last)
}

// cut drops every packet to and from some addresses, as a broken link does, and returns what mends it.
func (s *site) cut(addresses ...string) (mend func()) {
	var ports []string
	for _, address := range addresses {
		ports = append(ports, address[strings.LastIndex(address, ":")+1:])
	}
	table := "cut" + ports[0]
	s.Run("nft", fmt.Sprintf("table inet %s { chain in { type filter hook input priority 0; tcp dport {%s} drop; tcp sport {%[2]s} drop; }; }",
		table, strings.Join(ports, ", ")))
	return func() { s.Run("nft", "delete", "table", "inet", table) }
}
