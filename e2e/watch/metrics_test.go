package watch

import (
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const (
	alerts    = "../../deploy/prometheus/alerts.yaml"
	dashboard = "../../deploy/grafana/saltgate.json"
	manual    = "../../docs/monitoring.md"
)

// measured starts one of each part, and returns where their metrics are.
func measured(l *lab.Lab) map[string]string {
	at := map[string]string{"ca": l.Addr(), "gateway": l.Addr(), "bridge": l.Addr(), "shim": l.Addr()}
	l.StartCA("--metrics-listen", at["ca"], "--backup-dir", l.Path("backups"))
	l.Proxy(l.URL, l.AddGateway("--plain-http", "--metrics-listen", at["gateway"]))
	master, web := l.AddMaster("--metrics-listen", at["bridge"]), l.NewMinion(labtest.Fleet, "web1", "").Join()
	web.Shim.Args = append(web.Shim.Args, "--metrics-listen", at["shim"])
	web.Start()
	l.Settle()
	master.Ping(web)
	labtest.Refused(l, l.NewMinion(labtest.Fleet, "web2", "").TryJoin("--token", l.Token("--id", "web1")), "web1")
	return at
}

func TestMetricsAreThoseThatTheFilesName(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	at, all := measured(l), ""
	for part, lines := range map[string][]string{
		"ca":      {`saltgate_ca_minions{fleet="default"} 1`, `saltgate_health_fleet{fleet="default",state="well",cause=""} 1`},
		"gateway": {`saltgate_gateway_connections{fleet="default"} 1`, "saltgate_gateway_jobs_total 1"},
		"bridge":  {"saltgate_bridge_jobs_total 1", "saltgate_bridge_returns_total 1", "saltgate_bridge_master_up 1"},
		"shim":    {`saltgate_shim_jobs_total{verdict="delivered"} 1`, "saltgate_shim_outbox_messages 0"},
	} {
		for _, line := range append(lines, fmt.Sprintf("saltgate_ready{part=%q} 1", part)) {
			l.Until(line, func() error {
				text := l.Fetch("http://" + at[part] + "/metrics")
				return lab.Unless(strings.Contains(text, "\n"+line+"\n"), "the %s has\n%s", part, text)
			})
		}
		all += l.Fetch("http://" + at[part] + "/metrics")
	}
	if id := regexp.MustCompile(`.*(web[12]|gw1|master1|127\.0).*`).FindString(all); id != "" {
		t.Errorf("a label holds an id or an address: %s", id)
	}
	if status := lab.Get(l.Gateways[0].URL() + "/metrics"); status == 200 {
		t.Error("the public listener has the metrics")
	}

	var served []string
	for _, match := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(all, -1) {
		served = append(served, match[1])
		if strings.HasPrefix(match[1], "saltgate_") && !strings.Contains(read(l, manual), "`"+match[1]+"`") {
			t.Errorf("%s lacks %s", manual, match[1])
		}
	}
	for _, file := range []string{alerts, dashboard, manual} {
		names := regexp.MustCompile(`\b(saltgate|process)_\w+`).FindAllString(read(l, file), -1)
		unknown := slices.DeleteFunc(
			slices.Clone(names),
			func(name string) bool { return slices.Contains(served, strings.TrimSuffix(name, "_bucket")) },
		)
		if len(unknown) > 0 || names == nil {
			t.Errorf("no part has %q, of the %d names in %s", unknown, len(names), file)
		}
	}
}

func TestPrometheusFillsTheDashboardAndRaisesAlerts(t *testing.T) {
	labtest.Need(t, "prometheus", "promtool")
	l := labtest.NewWithStandIns(t)
	at, address := measured(l), l.Addr()
	for _, part := range []string{"ca", "gateway", "bridge", "shim"} {
		l.Write(l.Path(part+".txt"), l.Fetch("http://"+at[part]+"/metrics"))
		l.Run("sh", "-c", `promtool check metrics <"$0"`, l.Path(part+".txt"))
	}
	rules, err := filepath.Abs(alerts)
	l.Check(err)
	l.Write(l.Path("prometheus.yaml"), fmt.Sprintf(`global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: saltgate, static_configs: [{targets: [%s]}]}]
`, rules, strings.Join(slices.Collect(maps.Values(at)), ", ")))
	l.Daemon(
		"prometheus", "prometheus", "--config.file", l.Path("prometheus.yaml"), "--storage.tsdb.path", l.Path("tsdb"),
		"--web.listen-address", address,
	).Start()
	await := func(query string) {
		l.Until(query+" has a result", func() error {
			answer := l.Fetch("http://" + address + "/api/v1/query?query=" + url.QueryEscape(query))
			return lab.Unless(strings.Contains(answer, `"value"`), "%s", answer)
		})
	}

	type panel struct{ Targets []struct{ Expr string } }
	panels := lab.Decode[struct{ Panels []panel }](l, read(l, dashboard)).Panels
	if len(panels) == 0 {
		t.Error("the dashboard has no panel")
	}
	for _, p := range panels {
		for _, target := range p.Targets {
			await(strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}

	await(`absent(ALERTS)`)
	l.Masters[0].Daemon.Kill()
	await(`ALERTS{alertname="SaltgateFleetDown", fleet="default", cause="master-down"}`)
	l.Gateways[0].Kill()
	await(`ALERTS{alertname="SaltgateCentreDown", cause="no-gateway"}`)
	await(`ALERTS{alertname="SaltgateDown"}`)
}
