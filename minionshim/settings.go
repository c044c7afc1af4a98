package minionshim

import (
	"context"
	"crypto/rsa"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
)

// What a shim's directory holds besides its identity.
const (
	settingsFile  = "shim.json"
	masterKeyFile = "salt-master.pem" // the key by which the minion knows the shim
	oldMasterFile = "previous-master.pub"
	oldSyndicFile = "previous-syndic-master.pub"
	manifestFile  = "manifest"
	journalFile   = "jobs.log"
	statusFile    = "status.json"
	minionFile    = "minion-config.json" // what Salt last made of the minion's configuration
	outboxDir     = "outbox"
)

const joinHint = "run `saltgate-shim join` first, or pass the --dir that it used"

// settings is what join was told.
type settings struct {
	statedir.Format
	MinionConfig string         `json:"minion_config"`
	Listen       netip.AddrPort `json:"listen"`
	URLs         []string       `json:"urls,omitempty"`
	ProxyID      string         `json:"proxy_id,omitempty"`
	SaltPython   string         `json:"salt_python,omitempty"`
	tunnel.Options

	Plea     *plea     `json:"pending,omitempty"`
	Adoption *adoption `json:"adoption,omitempty"`
	Leaving  bool      `json:"leaving,omitempty"`
	Left     bool      `json:"left,omitempty"`
}

type storedMinion struct {
	statedir.Format
	Minion minionconf.Minion `json:"minion"`
}

// home starts from what join saw, since a service may lack the environment from which sdb:// takes its values.
func (s settings) home(dir string) *minionconf.Home {
	home := &minionconf.Home{Dir: s.MinionConfig, Proxy: s.ProxyID, Python: s.SaltPython}
	stored, err := statedir.ReadJSON[storedMinion](filepath.Join(dir, minionFile))
	if err != nil { // Salt is asked, and until it answers the minion is not left without a master
		stored.Minion = minionconf.Usual(s.MinionConfig)
	}
	home.Remember(stored.Minion)
	return home
}

func saveMinion(dir string, minion minionconf.Minion) error {
	return statedir.WriteJSON(filepath.Join(dir, minionFile), storedMinion{statedir.Current, minion})
}

func (s settings) save(dir string) error {
	return statedir.WriteJSON(filepath.Join(dir, settingsFile), s)
}

// changeSettings is for the running shim and `leave`, which may write at once.
func changeSettings(ctx context.Context, dir string, change func(*settings)) error {
	unlock, err := statedir.Lock(ctx, dir, "settings")
	if err != nil {
		return err
	}
	defer unlock()
	s, err := readSettings(dir)
	if err != nil {
		return err
	}
	change(&s)
	return s.save(dir)
}

func readSettings(dir string) (settings, error) {
	s, err := statedir.ReadJSON[settings](filepath.Join(dir, settingsFile))
	if err == nil {
		err = checkListen(s.Listen)
	}
	return s, fault.WithHint(err, joinHint)
}

// MinionDirs returns the minion's directories that the shim in dir may write to.
func MinionDirs(ctx context.Context, dir string) ([]string, error) {
	s, err := readSettings(dir)
	if err != nil {
		return nil, err
	}
	if s.Left {
		return nil, fault.New(joinHint, "this host has left")
	}
	minion, err := s.home(dir).Load(ctx)
	return []string{s.MinionConfig, minion.PKIDir()}, err
}

func checkListen(listen netip.AddrPort) error {
	if !listen.Addr().IsLoopback() || listen.Port() < 2 {
		return fault.New("write --listen like 127.0.0.1:4606", "the shim listens on a loopback address, with a free port below it, and %s is none", listen)
	}
	return nil
}

func masterKey(dir string, create bool) (*rsa.PrivateKey, error) {
	path := filepath.Join(dir, masterKeyFile)
	text, err := os.ReadFile(path)
	if create && errors.Is(err, fs.ErrNotExist) {
		if text, err = salt.NewRSAKey(); err == nil {
			err = statedir.Write(path, text, 0o600)
		}
	}
	if err != nil {
		return nil, fault.WithHint(err, joinHint)
	}
	key, err := salt.ParsePrivateKey(text)
	if err != nil {
		return nil, fault.New("delete it, join again, and restart the minion", "%s: %w", path, err)
	}
	return key, nil
}

// DefaultMinionConfig is the directory of the minion's configuration on this system.
func DefaultMinionConfig() string { return minionconf.DefaultDir() }

// MinionService is the name of the minion's service on Linux.
func MinionService() string {
	if minionconf.IsUyuni() {
		return "venv-salt-minion"
	}
	return "salt-minion"
}
