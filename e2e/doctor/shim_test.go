//go:build linux

package doctor

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/minionshim"
)

const months = 90 * 24 * time.Hour

var masterStopped = verdict{"master-down", "master", 5, "master", "salt-master"}

// The slowest come first. † marks a host in namespaces of its own.
var shimTrials = []trial{
	{"master frozen by SIGSTOP †", verdict{"master-down", "master", 5, "no answer|cannot use", "master"}, func(s *scene) {
		master := s.ownSite()
		s.isolate()
		s.startHealthy()
		master.Daemon.Signal(syscall.SIGSTOP)
	}, nil},
	{"clock 2 minutes behind †", verdict{"clock", "clock", 3, `(2m[0-2]|1m59)s behind`, "NTP"}, wrongClock(-2 * time.Minute), nil},
	{"clock 2 minutes ahead †", verdict{"clock", "clock", 3, `(2m[0-2]|1m59)s ahead`, "NTP"}, wrongClock(2 * time.Minute), nil},
	{"clock 3 months behind †", verdict{"clock", "clock", 3, "21(59|60)h.* behind", "NTP"}, wrongClock(-months), nil},
	{"clock 3 months ahead †", verdict{"clock", "clock", 3, "21(59|60)h.* ahead", "NTP"}, wrongClock(months), nil},
	{
		"two interfaces, default route firewalled †",
		verdict{"wrong-interface", "route", 4, `on eth0.* from eth1`, "--source eth1"},
		func(s *scene) {
			s.dropOutgoing(s.isolate(), "")
			s.onHost("ip route add default metric 200 via " + s.plug("eth1").router)
			s.start()
		},
		func(s *scene, v visit) {
			s.minion.Shim.Stop()
			s.start(regexp.MustCompile(`(--source) (\w+)`).FindStringSubmatch(v.last().Fix)[1:]...)
			s.recovers()
		},
	},
	{"packets over 1,300 bytes dropped, outgoing †", verdict{"mtu", "tls", 4, "packets of 1280 bytes", "MTU .* 1280"}, func(s *scene) {
		s.dropOutgoing(s.isolate(), "meta length gt 1300")
		s.start()
	}, lowerMTU},
	{"packets over 1,420 bytes dropped, incoming †", verdict{"mtu", "tls", 4, "packets of 1400 bytes", "MTU .* 1400"}, func(s *scene) {
		s.dropIncoming(s.isolate(), "meta length gt 1420")
		s.start()
	}, lowerMTU},
	{"one interface, firewalled †", verdict{"timeout", "tcp", 4, "does not answer .* on eth0", "firewall"}, func(s *scene) {
		s.dropOutgoing(s.isolate(), "")
		s.start()
	}, nil},
	{
		"port that accepts and stays silent",
		verdict{"stalled", "tls", 4, "fell silent", "firewall"},
		func(s *scene) { s.startAt("https://" + mute(s.Lab)) },
		nil,
	},
	{"silent resolver †", verdict{"dns", "dns", 4, "no resolver answers for salt.example.test", "resolv.conf"}, func(s *scene) {
		eth0 := s.isolate()
		s.dropOutgoing(eth0, "udp dport 53")
		s.resolveAt(eth0.router)
		s.start()
	}, nil},
	{"master stopped †", masterStopped, func(s *scene) {
		master := s.ownSite()
		s.isolate()
		s.startHealthy()
		master.Daemon.Stop()
	}, func(s *scene, _ visit) {
		s.centreDoctor().expect(s.Lab, centreStopped)
		s.site.Masters[0].Daemon.Start()
		s.recovers()
		s.minion.Shim.Says("can be commanded again")
	}},
	{"master cordoned", verdict{"master-not-ready", "master", 5, "cordoned", "saltgate doctor"}, func(s *scene) {
		cordon(s, s.ownSite())
		s.start()
	}, func(s *scene, _ visit) { s.centreDoctor().expect(s.Lab, centreCordoned) }},
	{"bridge stopped", verdict{"no-bridge", "bridge", 5, "no bridge", "saltgate bridge"}, func(s *scene) {
		s.ownSite().Bridge.Stop()
		s.start()
	}, func(s *scene, _ visit) { s.centreDoctor().expect(s.Lab, centreNoBridge) }},
	{"CA stopped until the manifest expires", verdict{"manifest", "bridge", 5, "manifest expired", "start `ca`"}, func(s *scene) {
		s.clusteredSite("--manifest-lifetime", "10s")
		s.startHealthy()
		s.site.Centre.Stop()
		s.setUp()
		s.minion.Await("without a manifest", func(st minionshim.Status) bool { return st.Cause == fault.Manifest })
	}, nil},
	{"certificate expired beyond its grace", verdict{"expired", "identity", 5, "expired at", "join"}, func(s *scene) {
		m := s.configure()
		s.Admin("ca", "issue", "--offline", "--id", m.ID, "--out", m.ShimDir, "--cert-lifetime", "10s")
		if r := m.TryJoin("--url", s.url); r.Status != 0 {
			s.Fatalf("join: %+v", r)
		}
		s.setUp()
		over := m.Status().Expires.Add(2 * grace)
		s.Until("the grace is over", func() error { return lab.Unless(time.Now().After(over), "it lasts until %s", over) })
		s.start()
	}, nil},
	{"minion stopped", verdict{"minion-stopped", "minion", 3, "minion", "start salt-minion"}, func(s *scene) {
		s.startHealthy()
		s.minion.Daemon.Stop()
		s.minion.Await("alone", func(st minionshim.Status) bool { return !st.MinionConnected })
	}, nil},
	{
		"minion's configuration is not YAML",
		verdict{"minion-config", "configuration", 3, "zz.conf: invalid YAML", "mend the file"},
		func(s *scene) {
			s.start()
			s.Write(filepath.Join(s.minion.Dir, "minion.d", "zz.conf"), "master: [\n")
		},
		nil,
	},
	{
		"minion's configuration names another master",
		verdict{"minion-config", "configuration", 3, "old.example.test", "remove `master`"},
		func(s *scene) {
			s.start()
			s.Write(filepath.Join(s.minion.Dir, "minion.d", "zzz.conf"), "master: old.example.test\n")
		},
		nil,
	},
	{"shim stopped", verdict{"shim-stopped", "minion", 3, "not running", "saltgate-shim run"}, func(s *scene) {
		s.start()
		s.minion.Shim.Kill()
	}, func(s *scene, v visit) {
		s.minion.Await("stopped", func(st minionshim.Status) bool { return st.Cause == v.Cause })
	}},
	{"not joined", verdict{"not-joined", "configuration", 3, "no identity", "join"}, func(*scene) {}, func(s *scene, _ visit) {
		s.doctorFlags = []string{"--url", s.url}
		s.shimDoctor().expectHealthy(s.Lab)
		if _, err := os.Stat(s.minion.ShimDir); err == nil {
			s.Errorf("the doctor made %s", s.minion.ShimDir)
		}
	}},
	{
		"not joined, `--url` of a closed port",
		verdict{"refused", "tcp", 4, "refuses", "port"},
		func(s *scene) { s.doctorFlags = []string{"--url", "https://" + s.Addr()} },
		nil,
	},
	{"no such name †", verdict{"dns", "dns", 4, "salt.example.test has no address", "name in the URL"}, func(s *scene) {
		eth0 := s.isolate()
		startResolver(s.Lab, eth0.router)
		s.resolveAt(eth0.router)
		s.start()
	}, nil},
	{"no default route †", verdict{"no-route", "route", 4, "no route to " + centreAddress, "add a route"}, func(s *scene) {
		// Or the router would answer for the centre on the cable itself, and --source would help.
		s.Run("ip", "link", "set", s.isolate().routerDevice, "arp", "off")
		s.onHost("ip route del default")
		s.start()
	}, nil},
	{"`--source` of another host †", verdict{"source", "route", 3, "198.51.100.7 is no address of this host", "--source"}, func(s *scene) {
		s.isolate()
		s.start("--source", "198.51.100.7")
	}, nil},
	{
		"proxy stopped",
		verdict{"proxy-unreachable", "proxy", 4, "proxy .* refuses", "--proxy"},
		func(s *scene) { s.start("--proxy", "http://"+s.Addr()) },
		nil,
	},
	{"proxy answers 407", verdict{"proxy-auth", "proxy", 4, "407.*Basic", "password"}, func(s *scene) {
		s.start("--proxy", "http://me:"+password+"@"+answering(s.Lab, http.StatusProxyAuthRequired))
	}, keepsSecret},
	{
		"proxy answers 403",
		verdict{"proxy-refused", "proxy", 4, "403", "allow"},
		func(s *scene) { s.start("--proxy", "http://"+answering(s.Lab, http.StatusForbidden)) },
		nil,
	},
	{"closed port", verdict{"refused", "tcp", 4, "refuses", "port"}, func(s *scene) { s.startAt("https://" + s.Addr()) }, nil},
	{
		"`https` to a plain port",
		verdict{"tls", "tls", 4, "plain HTTP", "--plain-http"},
		func(s *scene) { s.startAt("https://" + s.site.Gateways[1].Addr) },
		nil,
	},
	{"balancer's certificate fails `--balancer-ca`", verdict{"tls", "tls", 4, "certificate of", "--balancer-ca"}, func(s *scene) {
		s.Proxy(s.URL, s.site.Gateways[1])
		s.join()
		s.startAt(s.URL, "--balancer-ca", filepath.Join(s.minion.ShimDir, "root.pem"))
	}, nil},
	{"HAProxy strips `Upgrade` †", verdict{"upgrade-stripped", "upgrade", 4, "Upgrade", "pass WebSocket upgrades"}, stripping("Upgrade"), nil},
	{
		"HAProxy strips `Sec-WebSocket-Protocol` †",
		verdict{"upgrade-stripped", "upgrade", 4, "subprotocol", "Sec-WebSocket-Protocol"},
		stripping("Sec-WebSocket-Protocol"),
		nil,
	},
	{
		"another web server",
		verdict{"not-gateway", "upgrade", 4, "404", "URL"},
		func(s *scene) { s.startAt("http://" + answering(s.Lab, http.StatusNotFound)) },
		nil,
	},
	{
		"HAProxy with no gateway, HTTP",
		verdict{"no-gateway", "upgrade", 5, "503", "readyz"},
		func(s *scene) { s.startAt("http://" + s.haproxy("127.0.0.1", "http", s.Addr(), "")) },
		nil,
	},
	{
		"HAProxy with no gateway, TCP",
		verdict{"no-gateway", "upgrade", 5, "closed it", "readyz"},
		func(s *scene) { s.startAt("https://" + s.haproxy("127.0.0.1", "tcp", s.Addr(), "")) },
		nil,
	},
	{"another installation's gateway", verdict{"foreign", "identity", 4, "not issued by this", "this installation"}, func(s *scene) {
		other := lab.New(s.t, s.Programs)
		other.StartCA()
		s.startAt(other.AddGateway().URL())
	}, nil},
	{"certificate revoked †", verdict{"revoked", "identity", 5, "was revoked at", "new token"}, func(s *scene) {
		s.isolate()
		s.startHealthy()
		s.Admin("ca", "revoke", s.minion.ID)
		s.awaitCut()
	}, nil},
	{"key deleted with `salt-key`", verdict{"suspended", "identity", 5, "suspended", "ca restore"}, func(s *scene) {
		master := s.ownSite()
		s.startHealthy()
		s.Until("the master has the key", func() error { _, err := os.Stat(master.KeyFile(s.minion.ID)); return err })
		s.Run(filepath.Join(master.Salt.Dir, "salt-key"), "-c", master.Dir, "-y", "-d", s.minion.ID)
		s.awaitCut()
	}, nil},
	{"id taken over by another host", verdict{"not-on-roster", "identity", 5, "another key", "new token"}, func(s *scene) {
		s.startHealthy()
		r := s.NewMinion(labtest.Fleet, s.minion.ID, "").TryJoin("--url", s.url, "--token", s.Token("--id", s.minion.ID, "--replace"))
		if r.Status != 0 {
			s.Fatalf("join: %+v", r)
		}
		s.awaitCut()
	}, nil},
	{"gateway cut off from NATS", verdict{"gateway-nats", "nats", 5, "cannot reach NATS", "NATS"}, func(s *scene) {
		way := startRelay(s.Lab, "127.0.0.1", s.site.NATSAddr, 0)
		s.Gateways = slices.Clone(s.site.Gateways) // so that the next has an id of its own
		gateway := s.AddGateway("--nats-url", "tls://"+way.addr)
		way.cut()
		s.AwaitStatus(gateway.URL()+"/readyz", http.StatusServiceUnavailable)
		s.startAt(gateway.URL())
	}, nil},
}

const (
	grace    = time.Second
	password = "hunter2"
)

func TestShimDoctorNamesTheFault(t *testing.T) {
	base := scene{site: startSite(labtest.NewWithStandIns(t), "--grace", grace.String())}
	base.site.AddGateway("--plain-http")
	dir := t.TempDir()
	base.shifted = sync.OnceValues(func() (string, error) { return lab.BuildShiftedShim(dir) })
	runTrials(t, base, shimTrials, (*scene).shimDoctor, func(s *scene, want verdict) {
		if s.minion.Shim.Running() {
			s.shimAgrees(want.cause)
		}
	})
}

func (s *scene) awaitCut() {
	s.Helper()
	s.minion.Await("cut off", func(st minionshim.Status) bool { return !st.Connected })
}

func stripping(header string) func(*scene) {
	return func(s *scene) {
		s.isolate()
		s.startAt("http://" + s.haproxy(centreAddress, "http", s.site.Gateways[1].Addr, "http-request del-header "+header))
	}
}

// lowerMTU does as the doctor says.
func lowerMTU(s *scene, v visit) {
	s.onHost("ip link set eth0 mtu " + regexp.MustCompile(`\d{3,4}`).FindString(v.last().Fix))
	s.minion.Shim.Stop() // or it would first wait out the dial that is under way
	s.start()
	s.recovers()
}

func keepsSecret(s *scene, v visit) {
	texts := []string{s.minion.Shim.Log(), s.Run(s.Shim, "status", "--dir", s.minion.ShimDir, "--json"), v.last().Fix}
	for _, f := range v.Steps {
		texts = append(texts, f.Evidence)
	}
	if i := slices.IndexFunc(texts, regexp.MustCompile(password).MatchString); i >= 0 {
		s.Errorf("the proxy's password is in %q", texts[i])
	}
}
