package parity

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
)

const all = "['db1', 'web1', 'web2']"

func presence() []check {
	return []check{
		{name: "`manage.up`", do: runner("manage.up"), want: all},
		{name: "`manage.present`", both: true, do: runner("manage.present"), want: all},
	}
}

// manageRunner holds the runner to the truth. It leaves the world in pieces.
func manageRunner(t *testing.T, w *world) {
	s := w.from(0)
	says := func(want string, args ...string) {
		t.Helper()
		if got := eventually(want, func() string { return s.run(args...) }); got != want {
			t.Fatalf("salt-run %q on %s: got %s, want %s", args, s.master.ID, got, want)
		}
	}
	installed := func(m *lab.Master) string {
		return filepath.Join(m.Dir, "var/cache/salt/master/extmods/runners/manage.py")
	}

	t.Log("all are up")
	says(all, "manage.alived")
	says("[]", "manage.not_present")
	says("{'db1': '127.0.0.1', 'web2': '127.0.0.1'}", "manage.present", "subset=[web2, db1, nobody]", "show_ip=True")
	says("['web1']", "manage.present", "subset=web1")

	t.Log("saltutil.sync_runners leaves the answer right")
	w.Write(filepath.Join(w.Files(s.master.Fleet), "_runners", "synced.py"), "def word() -> str:\n    return 'synced'\n")
	says("['runners.synced']", "saltutil.sync_runners")
	says(all, "manage.present")

	t.Log("a direct minion is beside them")
	w.connectDirectly(w.newMinion("old1", "old", "127.0.3.1"), "127.0.3.1")
	w.Until("its key is accepted", func() error {
		r := s.master.Try("salt-key", "--yes", "--accept", "old1")
		return lab.Unless(strings.Contains(read(s.master.KeyFile("old1")), "PUBLIC KEY"), "%+v", r)
	})
	w.await("salt/minion/old1/start", from("old1"))
	says("['db1', 'old1', 'web1', 'web2']", "manage.present")
	says("{'old1': '127.0.3.1', 'web1': '127.0.0.1'}", "manage.present", "subset=[old1, web1]", "show_ip=True")
	says("{'up': ['db1', 'old1', 'web1', 'web2'], 'down': []}", "manage.status")

	t.Log("a daemon and a shim have stopped")
	w.minion("web1").Daemon.Kill()
	w.minion("db1").Shim.Stop()
	says("['old1', 'web2']", "manage.present")
	says("['db1', 'web1']", "manage.not_present")

	t.Log("the bridge has died")
	s.master.Bridge.Kill()
	says("['old1']", "manage.alived")

	t.Log("the operator has a manage.py")
	const own = "def present() -> str:\n    return 'my own'\n"
	w.Write(installed(s.master), own)
	s.master.Bridge.Start().Says("is somebody else's")
	says("my own", "manage.present")

	t.Log("it is turned off")
	s = s.across()
	says("['web2']", "manage.present")
	s.master.Bridge.Stop()
	says("[]", "manage.present")
	s.master.Bridge.Args = append(s.master.Bridge.Args, "--manage-runner=false")
	s.master.Bridge.Start()
	w.Until("the runner is gone", func() error {
		_, err := os.Stat(installed(s.master))
		return lab.Unless(os.IsNotExist(err), "it is not")
	})
}
