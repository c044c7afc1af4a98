// Package state is the shim's directory: the names of its files, and the settings that join leaves there.
//
// The running shim and the commands beside it all use it. It keeps nothing in memory.
package state

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/facts"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
)

// What a shim's directory holds besides its identity.
const (
	settingsFile  = "shim.json"
	masterKeyFile = "salt-master.pem" // the key by which the minion knows the shim
	OldMasterFile = "previous-master.pub"
	OldSyndicFile = "previous-syndic-master.pub"
	ManifestFile  = "manifest"
	JournalFile   = "jobs.log"
	StatusFile    = "status.json"
	minionFile    = "minion-config.json" // what Salt last made of the minion's configuration
	OutboxDir     = "outbox"
)

// JoinHint is the next step when a directory lacks what join writes.
const JoinHint = "run `saltgate-shim join` first, or pass the --dir that it used"

// Settings is what join was told.
type Settings struct {
	statedir.Format
	MinionConfig string         `json:"minion_config"`
	Listen       netip.AddrPort `json:"listen"`
	URLs         []string       `json:"urls,omitempty"`
	ProxyID      string         `json:"proxy_id,omitempty"`
	SaltPython   string         `json:"salt_python,omitempty"`
	tunnel.Options

	Pending  *PendingRequest `json:"pending,omitempty"`
	Adoption *Adoption       `json:"adoption,omitempty"`
	// MayBeLost says that the running daemon may have read files that do not bring it back to the shim.
	MayBeLost bool `json:"minion_may_be_lost,omitempty"`
	Leaving   bool `json:"leaving,omitempty"`
	Left      bool `json:"left,omitempty"`
}

type storedMinion struct {
	statedir.Format
	Minion minionconf.Minion `json:"minion"`
}

// Home starts from what join saw, since a service may lack the environment from which sdb:// takes its values.
func (s Settings) Home(dir string) *minionconf.Home {
	home := &minionconf.Home{Dir: s.MinionConfig, Proxy: s.ProxyID, Python: s.SaltPython}
	stored, err := statedir.ReadJSON[storedMinion](filepath.Join(dir, minionFile))
	if err != nil { // Salt is asked, and until it answers the minion is not left without a master
		stored.Minion = minionconf.Usual(s.MinionConfig)
	}
	home.Remember(stored.Minion)
	return home
}

// SaveMinion keeps what Salt has made of the minion's configuration.
func SaveMinion(dir string, minion minionconf.Minion) error {
	return statedir.WriteJSON(filepath.Join(dir, minionFile), storedMinion{statedir.Current, minion})
}

// Save replaces the stored settings.
func (s Settings) Save(dir string) error {
	return statedir.WriteJSON(filepath.Join(dir, settingsFile), s)
}

// Change is for the running shim and `leave`, which may write at once.
func Change(ctx context.Context, dir string, change func(*Settings)) error {
	unlock, err := statedir.Lock(ctx, dir, "settings")
	if err != nil {
		return err
	}
	defer unlock()
	s, err := Read(dir)
	if err != nil {
		return err
	}
	wasOnTrial := s.Adoption.OnTrial()
	change(&s)
	if err := s.Save(dir); err != nil {
		return err
	}
	if wasOnTrial { // an older copy would undo the adoption
		statedir.KeepSpares(slog.Default(), dir, settingsFile)
	}
	return nil
}

// Read returns the stored settings.
func Read(dir string) (Settings, error) {
	s, err := statedir.ReadJSON[Settings](filepath.Join(dir, settingsFile))
	if err == nil {
		err = CheckListen(s.Listen)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("this host has not joined: %w", err)
	}
	return s, fault.WithHint(err, JoinHint)
}

// CheckListen refuses an address that other hosts could reach.
func CheckListen(listen netip.AddrPort) error {
	if !listen.Addr().IsLoopback() || listen.Port() < 2 {
		return fault.New(
			"write --listen like 127.0.0.1:4606",
			"the shim listens on a loopback address, with a free port below it, and %s is none",
			listen,
		)
	}
	return nil
}

// MasterKey returns the key by which the minion knows the shim. With create, it makes one if there is none.
func MasterKey(dir string, create bool) (*rsa.PrivateKey, error) {
	path := filepath.Join(dir, masterKeyFile)
	text, err := os.ReadFile(path)
	if create && errors.Is(err, fs.ErrNotExist) {
		text, err = salt.NewRSAKey()
		if err == nil {
			err = statedir.Write(path, text, 0o600)
		}
	}
	if err != nil {
		return nil, fault.WithHint(err, JoinHint)
	}
	key, err := salt.ParsePrivateKey(text)
	if err != nil {
		return nil, fault.New("delete it, join again, and restart the minion", "%s: %w", path, err)
	}
	return key, nil
}

// Adoption is how far the move of a running minion has come. Each step is on disk
// before it is taken.
type Adoption struct {
	Restart  string    `json:"restart_command"`
	Deadline time.Time `json:"deadline,omitzero"`  // zero once it is settled
	Switched bool      `json:"switched,omitempty"` // the minion, or its key on a master, may have changed
	Asked    bool      `json:"asked,omitempty"`    // the CA may have settled it
	Since    time.Time `json:"since,omitzero"`     // earlier jobs may have reached the minion directly
}

// OnTrial reports whether there is an adoption that has yet to be settled.
func (a *Adoption) OnTrial() bool { return a != nil && !a.Deadline.IsZero() }

// PendingRequest waits for a person to accept it. It means nothing once there is an identity.
type PendingRequest struct {
	Root   string `json:"root"`
	Realm  string `json:"realm,omitempty"`
	Fleet  string `json:"fleet"`
	ID     string `json:"id"`
	Finger string `json:"fingerprint"`
}

// MendAfterPowerCut puts back, or removes, the files that have been left empty.
func MendAfterPowerCut(dir string, log *slog.Logger) {
	identity.KeepSpares(dir, log)
	if statedir.CheckOwner(dir) == nil {
		statedir.KeepSpares(log, dir, settingsFile, masterKeyFile)
		statedir.DropBlank(log, append(facts.Files(dir), filepath.Join(dir, ManifestFile))...)
	}
}

// HasLeft reports whether `leave` has run, or is running.
func HasLeft(dir string) bool {
	s, _ := Read(dir) // a shim runs on without its settings
	return s.Leaving || s.Left
}

// Forget leaves dir ready for another join. Returns that were never sent are set
// aside, since the next identity may be another's.
func Forget(dir string, s Settings) (err error) {
	unsent := filepath.Join(dir, OutboxDir)
	if failed := os.Remove(unsent); failed != nil && !errors.Is(failed, fs.ErrNotExist) {
		err = statedir.Rename(unsent, unsent+".unsent-"+time.Now().UTC().Format("20060102T150405.000"))
	}
	for _, name := range []string{
		identity.CertFile, identity.KeyFile, identity.NextKeyFile, OldMasterFile, OldSyndicFile, ManifestFile, JournalFile, StatusFile,
		minionFile, identity.ReachedFile,
	} {
		if failed := os.Remove(filepath.Join(dir, name)); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	if err := errors.Join(err, facts.Remove(dir), statedir.RemoveSpares(dir)); err != nil {
		return err
	}
	s.Pending = nil
	s.Adoption = nil
	s.Leaving = false
	s.Left = true
	return s.Save(dir)
}

// Erase is Forget for a disk that will be copied. It leaves no key and no return.
func Erase(dir string, s Settings) error {
	if err := errors.Join(os.RemoveAll(filepath.Join(dir, OutboxDir)), Forget(dir, s)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name == masterKeyFile || name == reserveFile || strings.HasPrefix(name, OutboxDir) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}
