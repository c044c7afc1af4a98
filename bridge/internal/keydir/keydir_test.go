package keydir

import (
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// twoMinions is a roster on which web1 and web2 are active.
type twoMinions struct{ enrolled int64 }

func (twoMinions) Minions() map[string]bool     { return map[string]bool{"web1": true, "web2": true} }
func (twoMinions) LastRefused(string) time.Time { return time.Time{} }
func (twoMinions) IsConnected(string) bool      { return true }

func (r twoMinions) Minion(id string) record.Member {
	if !r.Minions()[id] {
		return record.Member{}
	}
	return record.Member{State: record.Active, Changed: time.Unix(r.enrolled, 0), Enrolled: time.Unix(r.enrolled, 0)}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMaster(t *testing.T) *saltconf.Master {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "master"), []byte("root_dir: "+dir+"\n"), 0o600))
	conf, err := saltconf.LoadMaster(dir)
	check(t, err)
	check(t, os.MkdirAll(conf.KeyDir, 0o700))
	return &conf
}

// startBridge returns a new bridge's Dir, after its first look at the master.
func startBridge(t *testing.T, conf *saltconf.Master) *Dir {
	d, err := Open(Config{
		Owner: Owner{Fleet: "default"}, StateDir: t.TempDir(), Master: func() *saltconf.Master { return conf }, Roster: twoMinions{},
		Log: slog.Default(), Tally: tally.New(slog.Default()), Filed: func(string) {}, Unfiled: func(string, bool) {},
	})
	check(t, err)
	t.Cleanup(d.Close)
	check(t, d.sync(conf, &scans{}))
	return d
}

func deleted(d *Dir) []string {
	ids, _ := d.unreported()
	return slices.Sorted(maps.Keys(ids))
}

func TestAnEventCountsOnlyIfTheKeyIsGone(t *testing.T) {
	conf := newMaster(t)
	d := startBridge(t, conf)
	check(t, os.Remove(filepath.Join(conf.KeyDir, "web2")))
	d.keyRemoved("web1")
	d.keyRemoved("web2")
	if got := deleted(d); !slices.Equal(got, []string{"web2"}) {
		t.Errorf("the CA would be told of %q", got)
	}
}

func TestKeysThatGoWhileTheBridgeIsAway(t *testing.T) {
	for name, test := range map[string]struct{ removed, wantDeleted []string }{
		"one is deleted":          {removed: []string{"web2"}, wantDeleted: []string{"web2"}},
		"the master starts empty": {removed: []string{"web1", "web2"}},
	} {
		conf := newMaster(t)
		startBridge(t, conf).Close()
		for _, id := range test.removed {
			check(t, os.Remove(filepath.Join(conf.KeyDir, id)))
		}
		d := startBridge(t, conf)
		if got := deleted(d); !slices.Equal(got, test.wantDeleted) {
			t.Errorf("%s: the CA would be told of %q", name, got)
		}
		if isBack := d.IsFiled("web2"); isBack != (test.wantDeleted == nil) {
			t.Errorf("%s: the key is filed again: %v", name, isBack)
		}
	}
}

func TestANewKeyIsNotHiddenByTheKeyCache(t *testing.T) {
	conf := newMaster(t)
	cache := filepath.Join(conf.KeyDir, ".key_cache")
	check(t, os.WriteFile(cache, nil, 0o600))
	startBridge(t, conf)
	if _, err := os.Stat(cache); err == nil {
		t.Error("the old list is still there")
	}
}

func TestTheDataOfAReplacedHostEnds(t *testing.T) {
	conf := newMaster(t)
	d := startBridge(t, conf)
	var cutOff []string
	d.config.Unfiled = func(id string, isCutOff bool) {
		if isCutOff {
			cutOff = append(cutOff, id)
		}
	}
	for _, enrolled := range []int64{0, 1, 1} {
		d.config.Roster = twoMinions{enrolled}
		d.Touch("web1")
		check(t, d.sync(conf, &scans{listed: time.Now(), restUntil: time.Now().Add(time.Hour)}))
	}
	if !slices.Equal(cutOff, []string{"web1"}) || !d.IsFiled("web1") {
		t.Errorf("the data of %q has ended, and web1 is filed: %v", cutOff, d.IsFiled("web1"))
	}
}
