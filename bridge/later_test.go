package bridge

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/saltconf"
)

// Later releases of Salt answer so when they have not carried a request out.
func TestClearRefusalsAreNotTakenForAnswers(t *testing.T) {
	as, session := &salt.Minion{}, &salt.Session{}
	for name, said := range map[string]salt.Map{
		"routing": {{Key: "error", Value: salt.Str("no such pool")}, {Key: "success", Value: salt.Bool(false)}},
		"cluster": {{Key: "enc", Value: salt.Str("clear")}, {Key: "load", Value: salt.Map{{Key: "cluster_retry", Value: salt.Bool(true)}}.Pack()}},
	} {
		v, err := as.OpenReply(session, salt.Call{}, said.Pack())
		if got := replyOf(v, err, master.Reports); got.Status != message.Declined {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestKeyCacheGoesWhenTheKeysChange(t *testing.T) {
	pki := t.TempDir()
	conf := &saltconf.Master{PKIDir: pki, KeyDir: filepath.Join(pki, acceptedList)}
	must(t, os.Mkdir(conf.KeyDir, 0o700))
	must(t, os.Mkdir(filepath.Join(pki, ownDir), 0o700))
	k, cache := &keyFiles{public: []byte("key")}, filepath.Join(conf.KeyDir, ".key_cache")
	for i, step := range []struct {
		do   func() error
		kept bool
	}{
		{func() error { return k.file(conf, "web") }, false},
		{func() error { return k.file(conf, "web") }, true},
		{func() error { return k.unfile(conf, "web", false) }, false},
	} {
		must(t, os.WriteFile(cache, []byte("list"), 0o600))
		must(t, step.do())
		if _, err := os.Stat(cache); (err == nil) != step.kept {
			t.Errorf("step %d: %v", i, err)
		}
	}
}
