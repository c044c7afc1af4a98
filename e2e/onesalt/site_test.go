// Package onesalt holds a fleet's masters to being one Salt, on real Salt: none can be told from another by its history,
// its events or its salt-api.
package onesalt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// masterConfig is a user's, with modules, reactors and an event returner of their own. Each notes in a file what it has seen.
const masterConfig = `module_dirs: [%[1]s/modules]
reactor:
  - 'deploy/*': [%[1]s/note.sls]
  - 'salt/auth': [%[1]s/note.sls]
  - 'salt/presence/change': [%[1]s/note.sls]
  - 'salt/netapi/hook/*': [%[1]s/note.sls]
event_return: notes
event_return_whitelist: ['deploy/*']
presence_events: True
sharedsecret: open sesame
external_auth: {sharedsecret: {ops: ['.*', '@runner', '@jobs']}}
netapi_enable_clients: [local, local_async, runner, runner_async]
`

const (
	noteSLS = `{% do salt['file.touch'](opts['root_dir'] ~ '/reactions') %}
{% do salt['file.append'](opts['root_dir'] ~ '/reactions', [tag, data.get('id', ''), data.get('lost', [])|join(',')]|join(' ')|trim) %}
`
	notesReturner = `def event_return(events):
    with open(__opts__["root_dir"] + "/returned", "a") as file:
        file.writelines(event["tag"] + "\n" for event in events)
`
	noteRunner = `def write(line):
    with open(__opts__["root_dir"] + "/ran", "a") as file:
        file.write(line + "\n")
    return "written"
`
	// forge sends a master whatever it is given.
	forge = `import salt.channel.client
def send(load):
    with salt.channel.client.ReqChannel.factory(__opts__) as channel:
        channel.send({"id": __opts__["id"], **load})
`
	// gatedSLS is an orchestration that stands still until a minion finds a file.
	gatedSLS = `gate:
  salt.function:
    - name: cmd.run
    - tgt: web1
    - arg: ["touch {{ pillar.gate }}.reached; until [ -e {{ pillar.gate }} ]; do sleep 0.2; done; echo opened"]
after:
  salt.function: [{name: test.echo}, {tgt: web1}, {arg: [the end]}, {require: [gate]}]
`
)

// site is an installation whose masters run salt-api behind one address.
type site struct {
	labtest.Scenario
	server               string // salt-api's module
	apiPort, metricsPort int    // of every master, each at an address of its own
	apiURL               string
	apis                 map[*lab.Master]*lab.Process
}

func newSite(t *testing.T, server string) *site {
	labtest.Need(t, "haproxy", "curl", "openssl")
	s := &site{Scenario: labtest.Scenario{Lab: labtest.NewReal(t), Whole: t}, server: server, apis: map[*lab.Master]*lab.Process{}}
	s.apiPort, s.metricsPort, s.apiURL = s.Port(), s.Port(), "https://"+s.Addr()
	s.Write(s.Path("note.sls"), noteSLS)
	s.Write(s.Path("modules", "returners", "notes.py"), notesReturner)
	s.Write(s.Path("modules", "runners", "note.py"), noteRunner)
	for name, text := range map[string]string{
		"gated.sls": gatedSLS, "_modules/burst.py": burst, "_modules/forge.py": forge,
		"failing.sls": "broken:\n  test.fail_without_changes\n",
		"wait.sls":    "back:\n  salt.wait_for_event: [{name: salt/minion/*/start}, {id_list: [web1]}, {timeout: 110}]\n",
	} {
		s.Write(filepath.Join(s.Files(labtest.Fleet), name), text)
	}
	s.Run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=salt-api",
		"-keyout", s.Path("api.key"), "-out", s.Path("api.pem"))
	s.Write(s.Path("both.pem"), labtest.Read(s.Path("api.pem"))+"\n"+labtest.Read(s.Path("api.key"))+"\n")
	return s
}

func hostOf(index int) string { return fmt.Sprint("127.0.0.", 11+index) }

// addMaster starts a master, its bridge and its salt-api.
func (s *site) addMaster(config string, flags ...string) *lab.Master {
	host := hostOf(len(s.Masters))
	m := s.NewMaster(labtest.Fleet).Configure(fmt.Sprintf(masterConfig, s.Dir) + config)
	m.Configure(fmt.Sprintf("%s: {host: %s, address: %[2]s, port: %d, ssl_crt: %s, ssl_key: %[4]s, thread_pool: 20}\n",
		s.server, host, s.apiPort, s.Path("both.pem")))
	m.Start(append(flags, "--metrics-listen", fmt.Sprint(host, ":", s.metricsPort))...)
	s.apis[m] = s.Daemon("api of "+m.ID, filepath.Join(m.Salt.Dir, "salt-api"), "-c", m.Dir, "-l", "warning").Start()
	return m
}

func (s *site) urlOf(m *lab.Master) string {
	return fmt.Sprint("https://", hostOf(slices.Index(s.Masters, m)), ":", s.apiPort)
}

func (s *site) readyURL(m *lab.Master) string {
	return fmt.Sprint("http://", hostOf(slices.Index(s.Masters, m)), ":", s.metricsPort, "/readyz")
}

// startBalancer runs the shipped file, with this lab's addresses and room for so many masters.
func (s *site) startBalancer(masters int) {
	config, _, _ := strings.Cut(labtest.Read("../../deploy/haproxy/salt-api.cfg"), "    server master1")
	for i := range masters {
		config += fmt.Sprintf("    server master%d %s:%d\n", i+1, hostOf(i), s.apiPort)
	}
	config = strings.NewReplacer(
		"user haproxy", "", "group haproxy", "", "/run/haproxy/admin.sock", s.Path("haproxy.sock"),
		":::8443 v4v6", strings.TrimPrefix(s.apiURL, "https://"), "port 4692", fmt.Sprint("port ", s.metricsPort),
		"/etc/ssl/salt/both.pem", s.Path("both.pem"), "/etc/ssl/salt/masters.pem", s.Path("api.pem"),
	).Replace(config)
	s.Write(s.Path("salt-api.cfg"), config)
	s.Daemon("haproxy", "haproxy", "-db", "-f", s.Path("salt-api.cfg")).Start()
}

// awaitBalanced waits until the balancer sends calls to each of these masters, or to none of them.
func (s *site) awaitBalanced(isUp bool, masters ...*lab.Master) {
	s.Helper()
	for _, m := range masters {
		if isUp {
			s.AwaitStatus(s.urlOf(m), 200)
		}
		s.Until(fmt.Sprint("the balancer has ", m.ID, " up: ", isUp), func() error {
			state := s.balancerState(m.ID)
			return lab.Unless((state == "UP") == isUp && state != "", "it is %q", state)
		})
	}
}

// remove ends a master whose bridge has stopped, and all that it has stored.
func (s *site) remove(m *lab.Master) {
	s.apis[m].Kill()
	m.Daemon.Kill()
	s.Check(os.RemoveAll(filepath.Join(m.Dir, "cache")))
}

func (s *site) restartBridge(m *lab.Master) {
	m.Bridge.Start()
	s.AwaitStatus(s.readyURL(m), 200)
}

// comesToHave waits until what get returns has a part.
func (s *site) comesToHave(what, part string, get func() string) (got string) {
	s.Helper()
	s.Until(what+" has "+part, func() error {
		got = get()
		return lab.Unless(strings.Contains(got, part), "it is %.600s", got)
	})
	return got
}

// notes returns the lines of a file that start with prefix, on all masters that have ever run.
func (s *site) notes(file, prefix string) string {
	var found []string
	for _, m := range s.Masters {
		for line := range strings.Lines(labtest.Read(m.Dir, file)) {
			if strings.HasPrefix(line, prefix) {
				found = append(found, strings.TrimSpace(line))
			}
		}
	}
	slices.Sort(found)
	return strings.Join(found, "\n")
}

func (s *site) job(jid string) admin.Job {
	s.Helper()
	return lab.Decode[admin.Job](s.Lab, s.Admin("jobs", jid, "--json"))
}
