package lab

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// Master is a salt-master that shares nothing with another, and its bridge.
type Master struct {
	ID, Fleet      string
	Dir, BridgeDir string // Dir is its root_dir and holds its configuration
	Port           int    // for requests; jobs use the one below
	Salt           Salt
	Daemon, Bridge *Process
	extraConfigs   int
	lab            *Lab
}

func (l *Lab) saltConfig(dir string) string {
	me, err := user.Current()
	l.Check(err)
	return fmt.Sprintf(
		"root_dir: %s\nuser: %s\npki_dir: /pki\ncachedir: /cache\nsock_dir: /sock\nenable_fqdns_grains: False\n",
		dir, me.Username,
	)
}

// Files is the directory that a fleet's masters serve as salt://.
func (l *Lab) Files(fleet string) string { return l.Path("files", fleet) }

// SetPillar gives every minion of the fleet this YAML as its pillar.
func (l *Lab) SetPillar(fleet, yaml string) { l.writePillar(l.Path("pillar", fleet), yaml) }

func (l *Lab) writePillar(root, yaml string) {
	l.Write(filepath.Join(root, "top.sls"), "base:\n  '*':\n    - all\n")
	l.Write(filepath.Join(root, "all.sls"), yaml)
}

// NewMaster configures a master, and starts nothing. Apart from its paths and
// addresses it has Salt's defaults, with fewer workers so that it starts sooner.
// Its ports are set in master.d, where a bridge must find them.
func (l *Lab) NewMaster(fleet string) *Master {
	l.Helper()
	n := len(l.Masters)
	m := &Master{ID: fmt.Sprint("master", n+1), Fleet: fleet, Port: l.Port(), lab: l}
	m.Dir, m.BridgeDir = l.Path(m.ID), l.Path(m.ID+"-bridge")
	l.Write(filepath.Join(m.Dir, "master"), l.saltConfig(m.Dir)+fmt.Sprintf(
		"interface: 127.0.0.1\nworker_threads: 3\nfile_roots: {base: [%s, %s]}\npillar_roots: {base: [%s, %s]}\n",
		m.Files(), l.Files(fleet), m.Pillar(), l.Path("pillar", fleet)))
	l.Write(filepath.Join(m.Dir, "master.d", "ports.conf"), fmt.Sprintf("ret_port: %d\npublish_port: %d\n", m.Port, m.Port-1))
	m.Daemon = l.Daemon(m.ID, "salt-master", "-c", m.Dir, "-l", "warning")
	m.Bridge = l.Daemon("bridge of "+m.ID, l.Saltgate, "bridge", "--dir", m.BridgeDir, "--master-config", m.Dir)
	m.Use(l.Salts[n%len(l.Salts)])
	if l.MasterUser != "" {
		m.RunAs(l.MasterUser)
	}
	l.Masters = append(l.Masters, m)
	return m
}

// Use gives the master another Salt, from its next start.
func (m *Master) Use(s Salt) *Master {
	m.Salt = s
	m.Daemon.Args[0] = filepath.Join(s.Dir, "salt-master")
	return m
}

// Configure adds settings, from the master's next start. A later call overrides an earlier one.
func (m *Master) Configure(yaml string) *Master {
	m.lab.Helper()
	m.extraConfigs++
	m.lab.Write(filepath.Join(m.Dir, "master.d", fmt.Sprintf("extra-%02d.conf", m.extraConfigs)), yaml)
	return m
}

// RunAs sets the master up as Salt's packages do: root starts it, and it becomes
// this user, who owns its directories. The bridge stays root's.
func (m *Master) RunAs(name string) *Master {
	m.lab.Helper()
	m.Configure("user: " + name + "\n")
	m.lab.Check(os.Chmod(m.lab.Dir, 0o755)) //nolint:gosec // Salt wants to read every directory above its own
	for _, log := range []string{"master", "key"} {
		m.lab.Write(filepath.Join(m.Dir, "var", "log", "salt", log), "")
	}
	m.lab.Run("mkdir", "-p", filepath.Join(m.Dir, "var", "cache", "salt", "master")) // as Salt's packages do
	m.lab.Run("chown", "-R", name+":", m.Dir)
	return m
}

// Files is a directory that only this master serves as salt://. Its files hide the fleet's.
func (m *Master) Files() string { return m.lab.Path("files-" + m.ID) }

// Pillar is a pillar root that only this master has. Its files hide the fleet's.
func (m *Master) Pillar() string { return m.lab.Path("pillar-" + m.ID) }

// SetPillar makes this master alone render this YAML as every minion's pillar.
func (m *Master) SetPillar(yaml string) { m.lab.writePillar(m.Pillar(), yaml) }

// SetUp gives the master Saltgate's modules ahead of its start, as the shipped manifests do.
func (m *Master) SetUp() *Master {
	m.lab.Helper()
	m.lab.Run(m.lab.Saltgate, "master", "setup", "--master-config", m.Dir)
	return m
}

// Start runs the master, and a bridge with these flags that joins by token. Real Salt is set up first.
func (m *Master) Start(flags ...string) *Master {
	m.lab.Helper()
	if m.lab.Real && !m.lab.isReleased {
		m.SetUp()
	}
	m.Daemon.Start()
	m.Bridge.Args = slices.Concat(m.Bridge.Args, flags, []string{"--token", m.lab.Token("--role", "bridge", "--fleet", m.Fleet, "--id", m.ID)})
	m.Bridge.Start()
	return m
}

// AddMaster starts a master of the default fleet.
func (l *Lab) AddMaster(flags ...string) *Master {
	l.Helper()
	return l.NewMaster(identity.DefaultFleet).Start(flags...)
}

// AwaitBridge waits until `saltgate status` shows the bridge in some state.
func (m *Master) AwaitBridge(state string, is func(admin.Bridge) bool) {
	m.lab.Helper()
	m.lab.Until("the bridge of "+m.ID+" is "+state, func() error {
		all := m.lab.Status().Bridges
		return Unless(slices.ContainsFunc(all, func(b admin.Bridge) bool { return b.ID == m.ID && is(b) }), "%+v", all)
	})
}

// KeyFile is where the master keeps an accepted key.
func (m *Master) KeyFile(id string) string { return filepath.Join(m.Dir, "pki", "minions", id) }

// Try runs one of Salt's programs on this master.
func (m *Master) Try(program string, args ...string) Result {
	return m.lab.Try(slices.Concat([]string{filepath.Join(m.Salt.Dir, program), "-c", m.Dir, "--out=json", "--out-indent=-1"}, args)...)
}

// Returns is what each minion answered, as JSON. Those that did not are left out.
type Returns map[string]string

func parseReturns(out string) Returns {
	all := Returns{}
	for line := range strings.Lines(out) {
		var returns map[string]json.RawMessage
		if err := json.Unmarshal([]byte(line), &returns); err != nil {
			continue
		}
		for id, value := range returns {
			if !strings.HasPrefix(string(value), `"Minion did not return`) {
				all[id] = string(value)
			}
		}
	}
	return all
}

// Command runs `salt`.
func (m *Master) Command(args ...string) Returns {
	return parseReturns(m.Try("salt", append([]string{"-t", "10"}, args...)...).Out)
}

// Async runs `salt --async`, and returns the jid.
func (m *Master) Async(args ...string) string {
	m.lab.Helper()
	r := m.Try("salt", append([]string{"--async"}, args...)...)
	_, jid, _ := strings.Cut(r.Out, "job ID: ")
	if len(jid) < 20 {
		m.lab.Fatalf("salt --async %q: %+v", args, r)
	}
	return jid[:20]
}

// Ping ends the test unless exactly these minions answer one ping of all.
func (m *Master) Ping(minions ...*Minion) {
	m.lab.Helper()
	got := m.Command("*", "test.ping")
	if len(got) != len(minions) || slices.ContainsFunc(minions, func(minion *Minion) bool { return got[minion.ID] != "true" }) {
		m.lab.Fatalf("%s pinged %d minions and got %v", m.ID, len(minions), got)
	}
}

// Events is what a master's event bus has carried since Listen.
type Events struct {
	lab *Lab
	mu  sync.Mutex
	all []salt.Event
}

// Listen records the events that this master has first, until it stops.
func (m *Master) Listen() *Events {
	m.lab.Helper()
	return m.listen(func(event salt.Event) bool { return event.Data.Get("saltgate_copy") == nil })
}

// ListenWithCopies also records those that the other masters had first.
func (m *Master) ListenWithCopies() *Events {
	m.lab.Helper()
	return m.listen(func(salt.Event) bool { return true })
}

func (m *Master) listen(wants func(salt.Event) bool) *Events {
	m.lab.Helper()
	var conn net.Conn
	m.lab.Until(m.ID+" has an event bus", func() (err error) {
		conn, err = net.Dial("unix", filepath.Join(m.Dir, "sock", "master_event_pub.ipc")) //nolint:noctx // a local socket answers at once
		return err
	})
	e := &Events{lab: m.lab}
	var reader sync.WaitGroup
	reader.Go(func() {
		for r := bufio.NewReader(conn); ; {
			event, err := salt.ReadEvent(r)
			if err != nil {
				return
			}
			if !wants(event) {
				continue
			}
			e.mu.Lock()
			e.all = append(e.all, event)
			e.mu.Unlock()
		}
	})
	m.lab.Cleanup(func() {
		conn.Close()
		reader.Wait()
	})
	return e
}

// Tagged returns the data of the events whose tag starts with prefix.
func (e *Events) Tagged(prefix string) (found []salt.Map) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range e.all {
		if strings.HasPrefix(event.Tag, prefix) {
			data, _ := salt.ParseMap(event.Data)
			found = append(found, data)
		}
	}
	return found
}

// Await returns the first such event, once it has come.
func (e *Events) Await(prefix string) salt.Map {
	e.lab.Helper()
	e.lab.Until("the event "+prefix+" comes", func() error { return Unless(len(e.Tagged(prefix)) > 0, "it has not") })
	return e.Tagged(prefix)[0]
}
