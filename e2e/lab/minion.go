package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/minionshim"
)

// Minion is a salt-minion and its shim.
type Minion struct {
	ID, Fleet    string
	Dir, ShimDir string // Dir is its root_dir and holds its configuration
	Port         int
	Salt         Salt
	Daemon, Shim *Process
	lab          *Lab
}

// NewMinion configures a minion that has never run, and starts nothing.
func (l *Lab) NewMinion(fleet, id, config string) *Minion {
	l.Helper()
	n := len(l.Minions)
	m := &Minion{ID: id, Fleet: fleet, Dir: l.Path(fmt.Sprint("minion", n+1)), Port: l.Port(), Salt: l.Salts[n%len(l.Salts)], lab: l}
	m.ShimDir = m.Dir + "-shim"
	const showPillar = "pillar_mask_output: False\n" // or Salt 3008 prints stars for its values
	l.Write(filepath.Join(m.Dir, "minion"), l.saltConfig(m.Dir)+showPillar+config)
	m.Daemon = l.Daemon(fmt.Sprintf("minion %.20q", id), filepath.Join(m.Salt.Dir, "salt-minion"), "-c", m.Dir, "-l", "warning")
	m.Shim = l.Daemon(fmt.Sprintf("shim of %.20q", id), l.Shim, "run", "--dir", m.ShimDir)
	l.Minions = append(l.Minions, m)
	return m
}

// Use gives the minion another Salt, from its next start.
func (m *Minion) Use(s Salt) *Minion {
	m.Salt = s
	m.Daemon.Args[0] = filepath.Join(s.Dir, "salt-minion")
	return m
}

// TryJoin runs `saltgate-shim join`.
func (m *Minion) TryJoin(flags ...string) Result {
	return m.lab.Try(m.JoinCommand(flags...)...)
}

// JoinCommand returns the words of `saltgate-shim join`.
func (m *Minion) JoinCommand(flags ...string) []string {
	return m.WithSalt(
		append([]string{m.lab.Shim, "join", "--dir", m.ShimDir, "--minion-config", m.Dir, "--listen", loopback(m.Port)}, flags...),
	)
}

// WithSalt returns a command that finds this minion's Salt on its PATH.
func (m *Minion) WithSalt(command []string) []string {
	return append([]string{"env", "PATH=" + m.Salt.Dir + ":" + os.Getenv("PATH")}, command...)
}

// Join enrols the minion with a token of its own.
func (m *Minion) Join(flags ...string) *Minion {
	m.lab.Helper()
	if r := m.TryJoin(append(flags, "--token", m.lab.Token("--fleet", m.Fleet, "--id", m.ID))...); r.Status != 0 {
		m.lab.Fatalf("join %q: %s", m.ID, r.Err)
	}
	return m
}

// Start runs the shim and the minion.
func (m *Minion) Start() *Minion {
	m.lab.Helper()
	m.Shim.Start()
	m.Daemon.Start()
	return m
}

// AddMinions joins minions of the default fleet, and then starts them, so that a
// round-robin balancer spreads their connections.
func (l *Lab) AddMinions(ids ...string) (added []*Minion) {
	l.Helper()
	for _, id := range ids {
		added = append(added, l.NewMinion(identity.DefaultFleet, id, "").Join())
	}
	for _, m := range added {
		m.Start()
	}
	return added
}

// Status is `saltgate-shim status`.
func (m *Minion) Status() minionshim.Status {
	m.lab.Helper()
	return Decode[minionshim.Status](m.lab, m.lab.Run(m.lab.Shim, "status", "--dir", m.ShimDir, "--json"))
}

// Await waits until the shim's status is in some state, and returns it.
func (m *Minion) Await(state string, is func(minionshim.Status) bool) (s minionshim.Status) {
	m.lab.Helper()
	m.lab.Until(m.Shim.Name+" is "+state, func() error {
		s = m.Status()
		return Unless(is(s), "%+v", s)
	})
	return s
}

// TryCall runs salt-call.
func (m *Minion) TryCall(args ...string) Result {
	return m.lab.Try(slices.Concat([]string{filepath.Join(m.Salt.Dir, "salt-call"), "-c", m.Dir, "--out=json", "--out-indent=-1"}, args)...)
}

// Call returns the JSON result of a salt-call that must succeed.
func (m *Minion) Call(args ...string) string {
	m.lab.Helper()
	r := m.TryCall(args...)
	if r.Status != 0 {
		m.lab.Fatalf("salt-call %.200q on %q: %+v", args, m.ID, r)
	}
	return parseReturns(r.Out)["local"]
}
