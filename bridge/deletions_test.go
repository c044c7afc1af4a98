package bridge

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/saltconf"
)

func TestAKeyEventCountsOnlyIfTheFileAgrees(t *testing.T) {
	pki := t.TempDir()
	conf := saltconf.Master{PKIDir: pki, KeyDir: filepath.Join(pki, "minions")}
	keys, err := openKeyFiles(t.TempDir())
	if err := errors.Join(err, os.Mkdir(conf.KeyDir, 0o700)); err != nil {
		t.Fatal(err)
	}
	b := &bridge{keys: keys, master: master.NewClient("", conf, master.Keys{}), facts: newFacts()}
	_, err = keys.claim(&conf)
	defer keys.release()
	for _, id := range []string{"forged", "deleted"} {
		err, keys.filed[id] = errors.Join(err, keys.file(&conf, id)), true
	}
	if err := errors.Join(err, os.Remove(filepath.Join(conf.KeyDir, "deleted"))); err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"forged", "deleted", "never-filed"} {
		data := salt.Map{{Key: "act", Value: salt.Str("delete")}, {Key: "id", Value: salt.Str(id)}}
		b.takeEvent(salt.Event{Tag: "salt/key", Data: data.Pack()})
	}
	if got := keys.deletions(); len(got) != 1 || got["deleted"].IsZero() {
		t.Errorf("the CA would be told of %v", got)
	}
}
