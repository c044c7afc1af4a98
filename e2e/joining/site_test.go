package joining

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/cloud"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	ours     = "111122223333"
	customer = "444455556666"
	stranger = "777788889999"

	launchHook    = "saltgate-launch"
	terminateHook = "saltgate-terminate"

	webRule = `{account: "` + ours + `", group: "web-*"}`
)

// sharedKey stands for every host's RSA key, as making each would take most of the time.
var sharedKey = sync.OnceValues(salt.NewRSAKey)

// site is a lab whose CA has rules.
type site struct {
	*lab.Lab
	aws    *cloud.AWS
	root   string
	events []*lab.Events // of each master
}

func newSite(l *lab.Lab) *site {
	s := &site{Lab: l, aws: cloud.NewAWS(l, ours)}
	l.Write(l.Path("aws.pem"), s.aws.Certificate)
	return s
}

// awsRules is an admission file that names only the doubles. An endpoint that it left out would be the real one.
func (s *site) awsRules(rules ...string) string {
	return fmt.Sprintf(`aws:
  certificates: aws.pem
  sts-endpoint: %s
  queues:
    - {url: %q, endpoint: %q, autoscaling-endpoint: %q, ec2-endpoint: %q, sns-endpoint: %[5]q, hooks: [%s, %s]}
  rules: [%s]
`, s.aws.STS.Endpoint, s.aws.Queue.URL, s.aws.Queue.Endpoint, s.aws.Scaling.Endpoint, s.aws.Failing.Endpoint,
		launchHook, terminateHook, strings.Join(rules, ", "))
}

func (s *site) rulesFile() string { return s.Path("admission.yaml") }

// start runs a CA with these rules, and a gateway.
func (s *site) start(rules string) *site {
	s.Helper()
	s.Write(s.rulesFile(), rules)
	s.StartCA("--admission", s.rulesFile())
	s.openGateway()
	return s
}

func (s *site) openGateway() {
	s.Helper()
	s.root = s.Admin("ca", "fingerprint")
	s.Proxy(s.URL, s.AddGateway("--plain-http"))
}

// addMaster listens before the bridge starts, so that it misses no event.
func (s *site) addMaster(config string) *lab.Master {
	s.Helper()
	m := s.NewMaster(labtest.Fleet)
	s.Write(filepath.Join(m.Dir, "master.d", "more.conf"), config)
	m.Daemon.Start()
	s.events = append(s.events, m.Listen())
	m.Bridge.Args = append(m.Bridge.Args, "--token", s.Token("--role", "bridge", "--fleet", m.Fleet, "--id", m.ID))
	m.Bridge.Start()
	return m
}

// step is a subtest that shares the site.
func (s *site) step(t *testing.T, name string, run func(*testing.T, *site)) {
	t.Run(name, func(sub *testing.T) {
		s.T = lasting{sub, t}
		defer func() { s.T = t }()
		run(sub, s)
	})
}

// lasting fails a subtest, and leaves what that starts to the whole test.
type lasting struct {
	*testing.T
	whole *testing.T
}

func (l lasting) Cleanup(f func()) { l.whole.Cleanup(f) }

// host is a minion that has not joined, and is meant to get this id.
func (s *site) host(id string) *lab.Minion {
	s.Helper()
	key, err := sharedKey()
	s.Check(err)
	m := s.NewMinion(labtest.Fleet, id, "mine_functions: {test.ping: []}\n")
	s.Write(filepath.Join(m.ShimDir, "salt-master.pem"), string(key))
	s.Write(filepath.Join(m.Dir, "pki", "minion.pem"), string(key))
	private, err := salt.ParsePrivateKey(key)
	s.Check(err)
	s.Write(filepath.Join(m.Dir, "pki", "minion.pub"), string(salt.PublicPEM(&private.PublicKey)))
	return m
}

func (s *site) join(m *lab.Minion, flags ...string) lab.Result {
	return m.TryJoin(append([]string{"--url", s.URL, "--root", s.root, "--wait", "1m"}, flags...)...)
}

// joined ends the test unless m gets the id that it is meant to.
func (s *site) joined(m *lab.Minion, flags ...string) *lab.Minion {
	s.Helper()
	if r := s.join(m, flags...); r.Status != 0 || !strings.Contains(r.Out, fmt.Sprintf("Joined as %q", m.ID)) {
		s.Fatalf("want to join as %s, got %+v", m.ID, r)
	}
	return m
}

// service is the command of a gateway, bridge or admin that has no token.
func (s *site) service(command, dir string, flags ...string) []string {
	return slices.Concat([]string{s.Saltgate, command, "--dir", dir, "--ca-addr", s.CAAddr, "--root", s.root}, flags)
}

func (s *site) gateway(id string, flags ...string) *lab.Process {
	return s.Daemon(id, s.service("gateway", s.Path(id), append(flags, "--listen", s.Addr(), "--drain", "1s")...)...)
}

// bridged starts a master whose bridge has no token.
func (s *site) bridged(id string, flags ...string) *lab.Master {
	m := s.NewMaster(labtest.Fleet)
	m.ID, m.Bridge.Args = id, s.service("bridge", m.BridgeDir, append(flags, "--master-config", m.Dir)...)
	m.Daemon.Start()
	m.Bridge.Start()
	return m
}

func (s *site) awaitGateway(id string) {
	s.Helper()
	s.Until(id+" is ready", func() error {
		all := s.Status().Gateways
		for _, g := range all {
			if g.ID == id && g.Ready {
				return nil
			}
		}
		return fmt.Errorf("%+v", all)
	})
}

// roster is `ca list`, by id.
func (s *site) roster(flags ...string) map[string]caapi.Entry {
	s.Helper()
	all := map[string]caapi.Entry{}
	for _, e := range lab.Decode[[]caapi.Entry](s.Lab, s.Admin(append([]string{"ca", "list", "--json"}, flags...)...)) {
		all[e.ID] = e
	}
	return all
}

func (s *site) wantActive(ids ...string) {
	s.Helper()
	all := s.roster("--all")
	for _, id := range ids {
		if all[id].State != record.Active {
			s.Errorf("want %s active, got %+v", id, all[id])
		}
	}
}

func (s *site) awaitRemoved(ids ...string) {
	s.Helper()
	s.Until("they are removed", func() error {
		all := s.roster("--all")
		for _, id := range ids {
			if e := all[id]; e.State != record.Revoked || e.Exit != record.Removed {
				return fmt.Errorf("%s is %+v", id, e)
			}
		}
		return nil
	})
}

// awaitFile waits until path is there, or is not.
func (s *site) awaitFile(path string, there bool) {
	s.Helper()
	s.Until(fmt.Sprintf("%s exists: %t", path, there), func() error {
		_, err := os.Stat(path)
		return lab.Unless((err == nil) == there, "%v", err)
	})
}

// fired is the data of the events of all masters whose tag starts with prefix.
func (s *site) fired(prefix string) (all []salt.Map) {
	for _, events := range s.events {
		all = append(all, events.Tagged(prefix)...)
	}
	return all
}

func tag(id, what string) string { return "saltgate/minion/" + id + "/" + what }

// awaitEvent waits for the event, and checks the fields that want has.
func (s *site) awaitEvent(id, what string, want map[string]string) {
	s.Helper()
	s.Until(tag(id, what)+" fires", func() error { return lab.Unless(len(s.fired(tag(id, what))) > 0, "it has not") })
	data := s.fired(tag(id, what))[0]
	for key, value := range want {
		if got := data.Get(key).Text(); got != value {
			s.Errorf("%s has %s=%q, want %q", tag(id, what), key, got, value)
		}
	}
}

// wantEventsOnce checks that each enrolment and each removal so far has fired once.
func (s *site) wantEventsOnce() {
	s.Helper()
	all := s.roster("--all", "--role", "minion", "--fleet", labtest.Fleet)
	want := map[string]int{}
	for id, e := range all {
		want[tag(id, "enrolled")], want[tag(id, "removed")] = 1, 0
		if e.State == record.Revoked {
			want[tag(id, "removed")] = 1
		}
	}
	for tag, n := range want {
		s.Until(tag+" fires", func() error { return lab.Unless(len(s.fired(tag)) >= n, "it has not") })
	}
	for tag, n := range want {
		if got := len(s.fired(tag)); got != n {
			s.Errorf("%s fired %d times, want %d", tag, got, n)
		}
	}
}
