// Package redirect points a minion at the shim, and back at its old master. It changes the minion's own files.
//
// join, leave and an adoption call it, one at a time.
package redirect

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// Redirection is what points a minion at the shim.
type Redirection struct {
	dir  string // the shim's
	home *minionconf.Home
	shim minionconf.Shim
}

// pin is a file with the key that Salt expects of its master, and where the shim
// keeps the one that it replaced.
type pin struct{ path, saved string }

// New returns the redirection of the minion with id to the shim in dir.
func New(dir string, s state.Settings, home *minionconf.Home, id string) (Redirection, error) {
	key, err := state.MasterKey(dir, false)
	if err != nil {
		return Redirection{}, err
	}
	cred, err := identity.Load(dir) // there is none before the first join has ended
	isSyndic := err == nil && cred.Mandate() == identity.Syndic
	shim := minionconf.Shim{ID: id, Listen: s.Listen, Key: salt.PublicPEM(&key.PublicKey), Syndic: isSyndic}
	return Redirection{dir: dir, home: home, shim: shim}, nil
}

func (r Redirection) pins(minion minionconf.Minion) []pin {
	pins := []pin{{filepath.Join(minion.PKIDir(), "minion_master.pub"), filepath.Join(r.dir, state.OldMasterFile)}}
	if r.shim.Syndic {
		pins = append(pins, pin{filepath.Join(minion.PKIDir(), "syndic_master.pub"), filepath.Join(r.dir, state.OldSyndicFile)})
	}
	return pins
}

// other returns the key of another master, if that is what p holds.
func (r Redirection) other(p pin) ([]byte, error) {
	key, err := os.ReadFile(p.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && bytes.Equal(bytes.TrimSpace(key), r.shim.Key) {
		return nil, nil
	}
	return key, err
}

// apply writes the drop-in, and replaces the key of a master that the minion had before, as it would refuse any other.
// That goes last, since putting it back would change its owner.
func (r Redirection) apply(ctx context.Context) error {
	dropIn, err := r.home.PlanDropIn(ctx, r.shim)
	if err != nil {
		return err
	}
	var others []pin
	for _, p := range r.pins(dropIn.After) {
		old, err := r.other(p)
		if err == nil && old != nil {
			others = append(others, p)
			err = statedir.Write(p.saved, old, 0o644)
		}
		if err != nil {
			return err
		}
	}
	undo, err := dropIn.Write()
	if err != nil {
		return err
	}
	for _, p := range others {
		if err := statedir.Write(p.path, r.shim.Key, 0o644); err != nil {
			return errors.Join(err, undo())
		}
	}
	r.home.Written(dropIn)
	return state.SaveMinion(r.dir, r.home.Last())
}

// nameMaster gives the minion a grain with the name in the first of urls.
func (r Redirection) nameMaster(urls []string, log *slog.Logger) {
	if len(urls) == 0 {
		return
	}
	address, err := url.Parse(urls[0])
	if err == nil {
		err = r.home.SetMasterGrain(address.Hostname())
	}
	if err != nil {
		log.Warn("the minion has no grain with the master's name", fault.Attr(err))
	}
}

// Check reports why the minion, started now, would not take the shim for its master.
func (r Redirection) Check(ctx context.Context) error {
	if err := r.home.Check(ctx, r.shim); err != nil {
		return err
	}
	for _, p := range r.pins(r.home.Last()) {
		if old, _ := r.other(p); old != nil {
			return fault.New("delete that file, and restart the minion", "%s holds the key of another master than the shim", p.path)
		}
	}
	return nil
}

// Undo can be repeated. A patient minion outwaits a master's refusal.
func (r Redirection) Undo(ctx context.Context, patient bool) error {
	minion, err := r.home.Load(ctx)
	if minion.PKIDir() == "" { // an earlier answer will do, as Salt may have been removed
		return err
	}
	for _, p := range r.pins(minion) {
		if now, _ := os.ReadFile(p.path); !bytes.Equal(bytes.TrimSpace(now), r.shim.Key) {
			continue
		}
		old, err := os.ReadFile(p.saved)
		if err == nil {
			err = statedir.Write(p.path, old, 0o644)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = os.Remove(p.path)
		}
		if err != nil {
			return err
		}
	}
	_ = r.home.SetMasterGrain("") // a grain that stays misleads no minion
	return r.home.RemoveDropIn(patient)
}

// Apply points the minion at the shim.
func Apply(
	ctx context.Context, dir string, s state.Settings, home *minionconf.Home, id string, urls []string, log *slog.Logger,
) error {
	r, err := New(dir, s, home, id)
	if err != nil {
		return err
	}
	if err := r.apply(ctx); err != nil {
		return err
	}
	r.nameMaster(urls, log)
	return nil
}

// Rehearse reports what would make Apply fail, and changes nothing.
func (r Redirection) Rehearse(ctx context.Context) error {
	_, err := r.home.PlanDropIn(ctx, r.shim)
	return err
}
