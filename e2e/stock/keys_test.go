package stock

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

// listsOf returns the lists in which salt-key shows id.
func (s *site) listsOf(m *lab.Master, id string) string {
	var in []string
	for name, ids := range lab.Decode[map[string][]string](s.Lab, m.Try("salt-key", "-L").Out) {
		if slices.Contains(ids, id) {
			in = append(in, name)
		}
	}
	return strings.Join(in, " ")
}

func (s *site) saltKey(m *lab.Master, args ...string) {
	s.Helper()
	if r := m.Try("salt-key", append(args, "-y")...); r.Status != 0 || strings.Contains(r.Err, "ERROR") {
		s.Fatalf("salt-key %q: %+v", args, r)
	}
}

func TestKeysMeanWhatTheyMeanInSalt(t *testing.T) {
	labtest.NeedUser(t, "salt")
	s := newSite(t, 1, "")
	master := s.a.RunAs("salt")
	s.start("", "web1", "web2")
	web1, web2 := s.Minions[0], s.Minions[1]
	standing := func(id string) func() string { return func() string { return s.standing(id) } }

	s.Step("all that the bridge writes is the master's user's", func() {
		s.TryAdmin("doctor")
		find := []string{"find", filepath.Join(master.Dir, "pki"), filepath.Join(master.Dir, "cache"), "!", "-user", "salt"}
		saltsOwn := []string{"!", "-name", "master.p*", "!", "-name", ".root_key"} // made before it gives up root
		s.Want("root's files", s.Run(slices.Concat(find, saltsOwn)...), "")
	})
	s.Step("reject, and accept again", func() {
		s.saltKey(master, "-r", "web1", "--include-accepted")
		s.becomes("its standing", "suspended", standing("web1"))
		web1.Await("cut off", func(now minionshim.Status) bool { return !now.Connected })
		s.Want("its list", s.listsOf(master, "web1"), "minions_rejected")
		s.saltKey(master, "-a", "web1", "--include-rejected")
		s.becomes("its standing", "active", standing("web1"))
		s.Want("its list", s.listsOf(master, "web1"), "minions")
	})
	s.Step("delete while the bridge is stopped", func() {
		master.Bridge.Stop()
		s.saltKey(master, "-d", "web2")
		master.Bridge.Start()
		s.becomes("its standing", "suspended", standing("web2"))
		s.becomes("its list", "minions_pre", func() string { return s.listsOf(master, "web2") })
		web2.Daemon.Kill()
	})
	s.Step("a host that first asked the master directly", func() {
		m := s.NewMinion(labtest.Fleet, "asked", "").StartStock(master)
		s.becomes("its list", "minions_pre", func() string { return s.listsOf(master, m.ID) })
		m.Join().Shim.Start()
		s.restart(m.Daemon, m.Dir)
		master.AwaitPing(m)
		s.Want("its list", s.listsOf(master, m.ID), "minions")
		m.Daemon.Kill()
	})
	s.Step("a token for a host whose own key is accepted", func() {
		m := s.NewMinion(labtest.Fleet, "direct", "acceptance_wait_time: 1\n").StartStock(master)
		s.becomes("its list", "minions_pre", func() string { return s.listsOf(master, m.ID) })
		s.saltKey(master, "-a", m.ID)
		m.Daemon.Kill()
		m.Join().Shim.Start()
		s.restart(m.Daemon, m.Dir)
		master.AwaitPing(m)
		s.Want("the real name", master.Command(m.ID, "grains.get", "saltgate_master")[m.ID], `"127.0.0.1"`)
		m.Daemon.Kill()
	})
	s.Step("a token for a new id", func() {
		labtest.Refused(s.T, web1.TryJoin("--token", s.Token("--id", "new")), `has joined as "web1", and the token is for "new"`)
	})
	s.Step("the pending key is the one that the operator saw", func() {
		root := s.Admin("ca", "fingerprint")
		first, rival := s.NewMinion(labtest.Fleet, "db", "id: db\n"), s.NewMinion(labtest.Fleet, "db", "id: db\n")
		asked := first.TryJoin("--url", s.URL, "--root", root)
		s.becomes("its list", "minions_pre", func() string { return s.listsOf(master, "db") })
		seen := lab.Decode[map[string]map[string]string](s.Lab, master.Try("salt-key", "-f", "db").Out)["minions_pre"]["db"]
		s.WantIn("what join printed", asked.Out, cmp.Or(seen, "a fingerprint"))

		rival.TryJoin("--url", s.URL, "--root", root)
		own := regexp.MustCompile(`(\w\w:){31}\w\w`).FindString(asked.Out)
		s.Admin("ca", "reject", "db", "--fingerprint", own)
		s.becomes("its list", "minions_rejected", func() string { return s.listsOf(master, "db") })
		s.saltKey(master, "-a", "db", "--include-rejected")
		s.becomes("its standing", "active", standing("db"))
		s.WantIn("the roster", s.Admin("ca", "list", "--role", "minion", "--json"), own)
	})
	s.Step("another fleet's bridge", func() {
		other := []string{s.Saltgate, "bridge", "--dir", s.Path("other-bridge"), "--master-config", master.Dir}
		other = append(other, "--token", s.Token("--role", "bridge", "--fleet", "other"))
		master.Bridge.Stop()
		labtest.Refused(s.T, s.Try(other...), `belongs to fleet "default"`)
		s.Want("the keys", s.listsOf(master, "web1"), "minions")

		s.Run(s.Saltgate, "master", "release", "--master-config", master.Dir)
		s.Daemon("other bridge", other...).Start().Says("bridge is ready")
		s.Want("the keys", s.listsOf(master, "web1"), "")
		s.Want("the old fleet's minion", s.standing("web1"), "active")
	})
}

func TestVault(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "vault")
	for _, line := range []string{"3008", "3006"} {
		t.Run(line, func(t *testing.T) {
			s := newSite(t, 1, "")
			s.Salts = []lab.Salt{labtest.NeedLine(t, line)}
			address := s.Addr()
			s.Daemon(
				"vault", "env", "HOME="+s.Dir, "vault", "server", "-dev", "-dev-root-token-id=root", "-dev-listen-address="+address,
			).Start().Says(
				"Root Token",
			)
			vault := []string{"env", "VAULT_ADDR=http://" + address, "VAULT_TOKEN=root", "vault"}
			s.Write(s.Path("policy"), `path "*" { capabilities = ["read"] }`)
			s.Run(append(vault, "policy", "write", "readers", s.Path("policy"))...)
			s.Run(append(vault, "kv", "put", "secret/db", "password=opened")...)
			config := "vault: {server: {url: 'http://%s'}, auth: {method: token, token: root}, policies: {assign: [readers]}}\n"
			if line == "3006" {
				config = "vault: {url: 'http://%s', auth: {method: token, token: root}, policies: [readers]}\n"
			}
			s.a.Use(s.Salts[0]).Configure(fmt.Sprintf(config, address) + "peer_run: {'.*': ['vault\\..*']}\n")
			s.start("", "web1")
			s.NewMinion(labtest.Fleet, "web2", "").Join()
			s.becomes("web2's key", "minions", func() string { return s.listsOf(s.a, "web2") })

			s.Want("the secret", s.a.Command("web1", "vault.read_secret", "secret/db", "password")["web1"], `"opened"`)
			forged := `[{"__kwarg__": true, "minion_id": "web2", "signature": "AAAA"}]`
			runner := map[string]string{"3006": "vault.generate_token", "3008": "vault.generate_new_token"}[line]
			s.WantIn("a token for another id", s.a.Command("web1", "publish.runner", runner, forged)["web1"], "Could not validate token request")
		})
	}
}
