package bridge

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/saltconf"
	"github.com/saltgate/saltgate/internal/statedir"
	"github.com/saltgate/saltgate/internal/wake"
)

// ownDir, in the master's pki_dir, holds the bridge's RSA key. It lives with the
// files made from it, so a new bridge knows them from direct minions' keys.
const ownDir = "saltgate"

const userHint = "run the bridge as root or as the master's user"

var errNoMinion = errors.New("no minion is enrolled yet")

// keyFiles is the bridge's key, filed as accepted for each active minion.
type keyFiles struct {
	dir     string // the bridge's own
	changed wake.Signal

	mu       sync.Mutex
	private  []byte
	public   []byte
	as       *salt.Minion
	release  func()
	filed    map[string]bool
	lastUsed string
	dirty    map[string]bool      // to be compared with the roster
	missing  map[string]time.Time // filed once, and since found gone
	deleting map[string]time.Time // by salt-key; the CA has not been told yet
	onTrial  map[string]bool      // being adopted, so looked at each second
	recheck  bool                 // all of them, at once
}

func openKeyFiles(dir string) (k *keyFiles, err error) {
	k = &keyFiles{dir: dir, filed: map[string]bool{}, dirty: map[string]bool{}, missing: map[string]time.Time{}, onTrial: map[string]bool{}, release: func() {}}
	k.deleting, err = readDeletions(dir)
	return k, err
}

func (k *keyFiles) update(change func()) {
	k.mu.Lock()
	change()
	k.mu.Unlock()
	k.changed.Fire()
}

func (k *keyFiles) touch(id string) { k.update(func() { k.dirty[id] = true }) }

// claim takes the master for this bridge, since two would publish each job
// twice. It reports whether the master is new to this process.
func (k *keyFiles) claim(conf *saltconf.Master) (fresh bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	dir := filepath.Join(conf.PKIDir, ownDir)
	path := filepath.Join(dir, "bridge.pem")
	text, err := os.ReadFile(path)
	if err == nil && bytes.Equal(text, k.private) {
		return false, nil
	}
	if _, err := os.Stat(conf.KeyDir); err != nil {
		return false, fault.New(master.DownHint, "the master has no key directory yet: %w", err)
	}
	k.release()
	release, failed := statedir.Claim(dir)
	if failed != nil {
		return false, fault.New("a master has one bridge; "+userHint, "%s", failed)
	}
	k.release = release
	if errors.Is(err, fs.ErrNotExist) {
		if text, err = k.private, nil; text == nil {
			text, err = salt.NewRSAKey()
		}
		if err == nil {
			err = statedir.Write(path, text, 0o600)
		}
	}
	if err != nil {
		return false, fault.WithHint(err, userHint)
	}
	key, err := salt.ParsePrivateKey(text)
	if err != nil {
		return false, fault.New("restore it; or delete it, and with rm the key files that were made from it", "%s: %w", path, err)
	}
	var algos salt.Algos
	if conf.FIPS {
		algos = salt.Algos{Enc: "OAEP-SHA224", Sig: "PKCS1v15-SHA224"}
	}
	k.private, k.public, k.as = text, salt.PublicPEM(&key.PublicKey), salt.NewMinion(key, algos)
	return true, nil
}

type owner int

const (
	nobody owner = iota
	ours
	torn // a power cut left it empty
	foreign
)

func (k *keyFiles) ownerOf(path string) owner {
	switch text, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nobody
	case err == nil && len(text) == 0:
		return torn
	case err == nil && bytes.Equal(bytes.TrimSpace(text), k.public):
		return ours
	}
	return foreign
}

func errForeign(id string) error {
	return fault.New("remove that file with rm if the host has joined Saltgate; salt-key -d would cut it off",
		"the master has accepted another key for %q, which the bridge leaves alone", id)
}

// holder returns the key's user if the master has the key under id.
func (k *keyFiles) holder(conf *saltconf.Master, id string) (*salt.Minion, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch k.ownerOf(filepath.Join(conf.KeyDir, id)) {
	case ours:
		return k.as, nil
	case foreign:
		return nil, errForeign(id)
	default:
		return nil, errors.New("its key is not filed on this master")
	}
}

// anyID keeps to one id while it can, which spares the master sign-ins.
func (k *keyFiles) anyID(conf *saltconf.Master) (string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	usable := func(id string) bool { // any rejected key under an id bars it
		return k.filed[id] && k.ownerOf(filepath.Join(conf.KeyDir, id)) == ours && k.ownerOf(filepath.Join(conf.PKIDir, rejectedList, id)) == nobody
	}
	if usable(k.lastUsed) {
		return k.lastUsed, nil
	}
	for id := range k.filed {
		if usable(id) {
			k.lastUsed = id
			return id, nil
		}
	}
	return "", errNoMinion
}

// file accepts the key for id. The caller holds mu.
func (k *keyFiles) file(conf *saltconf.Master, id string) error {
	k.purge(conf, id)
	l := lists{conf.PKIDir, id}
	switch k.ownerOf(l.path(acceptedList)) {
	case ours:
		return nil
	case foreign:
		return errForeign(id)
	case torn:
		_ = os.Remove(l.path(acceptedList)) // or Link says why not
	case nobody:
	}
	return k.place(l, os.Link) // which never takes the name from another key
}

// place makes the key's file whole before it has its name.
func (k *keyFiles) place(l lists, name func(from, to string) error) error {
	temp := filepath.Join(l.pki, ownDir, "next.pub")
	_ = os.Remove(temp)
	defer os.Remove(temp)
	if err := errors.Join(os.WriteFile(temp, append(bytes.Clone(k.public), '\n'), 0o600), os.Chmod(temp, 0o644)); err != nil { //nolint:gosec // a public key, which the master's user reads
		return fault.WithHint(err, userHint)
	}
	defer dropKeyCache(l.pki)
	return fault.WithHint(name(temp, l.path(acceptedList)), userHint)
}

// dropKeyCache makes a master with key_cache read the directory, until it next
// writes that list. It would not target a new minion for up to a minute.
func dropKeyCache(pki string) { _ = os.Remove(filepath.Join(pki, acceptedList, ".key_cache")) }

// lend files the key for an id that is not on the roster, until release.
func (k *keyFiles) lend(conf *saltconf.Master, id string) (release func(), err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if !k.filed[id] {
			_ = k.unfile(conf, id, false) // or the next start does
		}
	}, k.file(conf, id)
}

// cached notes that a request may have left something in the master's cache. If
// the minion was removed meanwhile, that must go too.
func (k *keyFiles) cached(id string) {
	if !k.isFiled(id) {
		k.touch(id)
	}
}

// unfile removes the key of id as salt-key would, but without making the master
// change its job key. What the master cached goes only if the CA has cut id
// off: one that is merely absent may be back once NATS has been refilled.
func (k *keyFiles) unfile(conf *saltconf.Master, id string, cutOff bool) error {
	k.purge(conf, id)
	path := filepath.Join(conf.KeyDir, id)
	var err error
	switch k.ownerOf(path) {
	case ours:
		err = os.Remove(path)
		dropKeyCache(conf.PKIDir)
	case foreign, torn:
		return nil
	case nobody:
	}
	if !cutOff {
		return err
	}
	errs := []error{err, os.RemoveAll(filepath.Join(conf.CacheDir, "minions", id))}
	for _, bank := range []string{"grains", "pillar", "mine"} { // from Salt 3008 on
		if len(id) < 254 {
			errs = append(errs, os.RemoveAll(filepath.Join(conf.CacheDir, bank, id+".p")))
		}
	}
	return errors.Join(errs...)
}

// purge removes the key from the master's other lists, where it would bar a sign-in.
func (k *keyFiles) purge(conf *saltconf.Master, id string) {
	for _, list := range []string{pendingList, rejectedList, deniedList} {
		if path := filepath.Join(conf.PKIDir, list, id); k.ownerOf(path) == ours {
			_ = os.Remove(path) // or the sign-in says so
		}
	}
}

func (k *keyFiles) isFiled(id string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.filed[id]
}
