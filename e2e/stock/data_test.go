package stock

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

const mineConfig = "mine_functions: {address: {mine_function: grains.get, key: id}}\ngrains: {role: web}\n"

func mineOf(m *lab.Master, function string) string {
	return labtest.Runner(m, "mine.get", "role:web", function, "grain")
}

func cachedIDs(m *lab.Master, bank string) string {
	var cached map[string]map[string]json.RawMessage
	out := labtest.Runner(m, "cache."+bank, "*")
	if json.Unmarshal([]byte(out), &cached) != nil {
		return out
	}
	maps.DeleteFunc(cached, func(_ string, data map[string]json.RawMessage) bool { return len(data) == 0 })
	return strings.Join(slices.Sorted(maps.Keys(cached)), " ")
}

func TestEveryMasterHasTheSameData(t *testing.T) {
	const addresses = `{"web1":"web1","web2":"web2"}`
	s := newSite(t, 2, "")
	s.SetPillar(
		labtest.Fleet,
		"backends: {{ salt.saltutil.runner('mine.get', tgt='role:web', fun='address', tgt_type='grain') | sort | join('+') or 'none' }}\n",
	)
	s.start(mineConfig, "web1", "web2")
	onAll := func(what, want string, get func(*lab.Master) string) {
		s.Helper()
		for _, m := range s.Masters {
			s.becomes(what+" on "+m.ID, want, func() string { return get(m) })
		}
	}
	mine := func(function string) func(*lab.Master) string {
		return func(m *lab.Master) string { return mineOf(m, function) }
	}
	onAll("the mine", addresses, mine("address"))

	s.Step("manage.present", func() {
		s.Want("it", labtest.Runner(s.a, "manage.present"), `["web1","web2"]`)
		s.Want("the others", labtest.Runner(s.a, "manage.not_present"), `[]`)
	})
	s.Step("a clear reaches every master, and a refresh undoes it", func() {
		s.a.Command("*", "mine.send", "extra", "mine_function=test.echo", "text=old")
		onAll("the extra value", `{"web1":"old","web2":"old"}`, mine("extra"))
		s.Want("the clear", labtest.Runner(s.a, "cache.clear_all", "*"), "true")
		onAll("the cached grains", "", func(m *lab.Master) string { return cachedIDs(m, "grains") })

		s.b.Command("*", "saltutil.refresh_pillar", "wait=True")
		s.b.Command("*", "mine.update")
		onAll("the mine", addresses, mine("address"))
		onAll("the extra value", `{}`, mine("extra"))
	})
	s.Step("a large mine", func() {
		for _, name := range []string{"big1", "big2", "big3"} { // Salt trims any one value above 1 MiB
			s.a.Command("web1", "mine.send", name, "mine_function=cmd.run", "cmd=head -c 600000 /dev/urandom | base64 -w0", "python_shell=True")
		}
		s.a.Command("web1", "mine.send", "small", "mine_function=test.echo", "text=new")
		onAll("the small value", `{"web1":"new"}`, mine("small"))
	})
	s.Step("a new master serves no pillar from a part of the mine", func() {
		s.Want("the clear", labtest.Runner(s.a, "cache.clear_mine_func", "web1", "clear_mine_func_flag=small"), "true")
		added := s.AddMaster()
		added.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready })
		s.Want("its cached pillar", labtest.Runner(added, "cache.pillar", "*"), `{"web1":{"backends":"web1+web2"},"web2":{"backends":"web1+web2"}}`)
		s.Want("the large value", fmt.Sprint(len(mineOf(added, "big3"))), fmt.Sprint(len(`{"web1":""}`)+800_000))
		s.Want("the cleared value", mineOf(added, "small"), "{}")
	})
	s.Step("a file is listed as soon as it is there", func() {
		s.Write(filepath.Join(s.Files(labtest.Fleet), "first"), "")
		s.TryAdmin("doctor") // which has each bridge list its master's files
		s.Write(filepath.Join(s.Files(labtest.Fleet), "second"), "")
		s.Want("the list", s.a.Command("web1", "cp.list_master")["web1"], `["first", "second"]`)
	})
}

func TestAMasterThatIsUpgradedInPlaceIsSeededAgain(t *testing.T) {
	labtest.NeedLong(t)
	s := newSite(t, 1, "")
	s.a.Use(labtest.NeedLine(t, "3006"))
	s.start(mineConfig, "web1")
	s.becomes("the mine", `{"web1":"web1"}`, func() string { return mineOf(s.a, "address") })
	s.Minions[0].Daemon.Kill() // so that nothing comes from the minion
	s.a.Use(labtest.NeedLine(t, "3008"))
	s.restart(s.a.Daemon, s.a.Dir)
	s.becomes("the mine", `{"web1":"web1"}`, func() string { return mineOf(s.a, "address") })
}

func TestAHostsDataEndsWithItInRedis(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "redis-server", "redis-cli")
	s := newSite(t, 1, "")
	port := fmt.Sprint(s.Port())
	s.Daemon("redis", "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", s.Dir).Start().Says("Ready to accept")
	s.a.Configure("cache: redis\ncache.redis.host: 127.0.0.1\ncache.redis.port: " + port + "\n")
	s.start(mineConfig, "web1", "web2")
	s.becomes("the mine", `{"web1":"web1","web2":"web2"}`, func() string { return mineOf(s.a, "address") })
	// Releases of Salt differ in whether an id is part of a key, or a field of one.
	const names = `local all = {} for _, key in ipairs(redis.call('keys', '*')) do table.insert(all, key)
		if redis.call('type', key).ok == 'hash' then table.insert(all, table.concat(redis.call('hkeys', key), ' ')) end end return all`
	holds := func(id string) string {
		return fmt.Sprint(strings.Contains(s.Run("redis-cli", "-p", port, "eval", names, "0"), id))
	}
	s.Want("web2 in redis", holds("web2"), "true")
	s.Admin("ca", "revoke", "web2")
	s.becomes("web2 in redis", "false", func() string { return holds("web2") })
	s.Want("web1 in redis", holds("web1"), "true")
}
