package standin

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
)

func (m *master) request(e salt.Envelope) ([]byte, error) {
	r, key, err := m.open(e)
	if err != nil {
		return nil, err
	}
	// Salt leaves ts in the load, and so in the events that repeat it.
	id, load, reply := e.ID, r.Load.With("ts", salt.Int(time.Now().Unix())), salt.Bool(true)
	switch r.Cmd() {
	case "_pillar":
		if !load.Get("grains").IsMap() {
			return m.wire.PillarReply(r, key, salt.Bool(false))
		}
		pillar := m.pillar(id)
		grains := mapOf(load.Get("grains")).With("id", salt.Str(id)).Pack()
		if err := writeFile(m.cachePath(id, "data"), dict(field("grains", grains), field("pillar", pillar))); err != nil {
			return nil, err
		}
		m.fire("minion/refresh/"+id, dict(text("Minion data cache refresh", id)))
		return m.wire.PillarReply(r, key, pillar)
	case "_return":
		if load.Get("jid").Text() == "req" { // from salt-call
			load = merge(
				load,
				salt.Map{text("jid", m.newJID()), field("arg", listOf(load.Get("fun_args"))), text("tgt_type", "glob"), text("tgt", id)},
			)
		}
		m.fire("salt/job/"+load.Get("jid").Text()+"/ret/"+id, load.Pack())
		reply, err = salt.Nil(), m.logReturn(id, load.Get("jid").Text())
	case "_syndic_return":
		reply, err = m.syndicReturn(load)
	case "_register_resources": // of Salt 3008, from its source alone
		err = writeFile(m.cachePath(id, "resources"), load.Get("resources"))
	case "_minion_event":
		m.minionEvent(load)
		reply = salt.Nil()
	case "_mine":
		mine := m.cached(id, "mine")
		if wipe, _ := load.Get("clear").Bool(); wipe {
			mine = nil
		}
		err = writeFile(m.cachePath(id, "mine"), merge(mine, mapOf(load.Get("data"))).Pack())
	case "_mine_delete":
		err = writeFile(m.cachePath(id, "mine"), m.cached(id, "mine").Without(load.Get("fun").Text()).Pack())
	case "_mine_flush":
		reply = salt.Bool(os.Remove(m.cachePath(id, "mine")) == nil)
	case "_mine_get":
		reply = m.mineGet(load)
	case "_master_opts":
		reply = dict(field("file_roots", dict(field("base", salt.List()))), text("top_file_merging_strategy", "merge"),
			field("env_order", salt.List()), text("default_top", "base"), text("renderer", "jinja|yaml"), text("state_top", "salt://top.sls"))
	case "_file_envs":
		reply = textList([]string{"base"})
	case "_file_list":
		reply = m.fileList(load)
	case "_file_find":
		reply = m.fileFind(load)
	case "_file_hash":
		reply, _ = m.fileHash(load)
	case "_file_hash_and_stat":
		reply = salt.List(m.fileHash(load))
	case "_serve_file":
		reply, err = m.serveFile(load)
	case "":
		err = errors.New("the load has no cmd")
	default:
		m.log.Printf("Requested method not exposed: %s", r.Cmd())
		reply = dict()
	}
	return r.Reply(reply), err
}

// syndicReturn takes them all, unless a test's setting makes it a master that
// ignores them, or raises after some.
func (m *master) syndicReturn(load salt.Map) (salt.Value, error) {
	taken, limited := 0, m.Options.Text("syndic_returns") != ""
	for item := range load.Get("load").Items() {
		job := mapOf(item)
		jid := job.Get("jid").Text()
		if err := writeFile(filepath.Join(m.CacheDir, "syndics", job.Get("id").Text()), nil); err != nil {
			return nil, err
		}
		for id, one := range job.Get("return").Pairs() {
			switch {
			case limited && m.Options.Int("syndic_returns") == 0:
				return salt.Nil(), nil
			case limited && m.Options.Int("syndic_returns") == taken:
				return salt.Str(""), nil
			}
			taken++
			m.fire("salt/job/"+jid+"/ret/"+id.Text(), merge(salt.Map{text("jid", jid), field("id", id)}, mapOf(one)).Pack())
			if err := m.logReturn(id.Text(), jid); err != nil {
				return nil, err
			}
		}
	}
	return salt.Nil(), nil
}

// wheel stands in for the bridge's own wheel module. It flushes only whole minions.
func (m *master) wheel(load salt.Map) salt.Value {
	for id := range load.Get("kwarg").Get("banks").Pairs() {
		_ = os.RemoveAll(filepath.Dir(m.cachePath(id.Text(), "data")))
	}
	holders := func(bank string) salt.Value {
		return textList(slices.DeleteFunc(keyIDs(m.PKIDir, accepted), func(id string) bool { return m.cached(id, bank) == nil }))
	}
	return dict(field("grains", holders("data")), field("mine", holders("mine")))
}

func (m *master) cachePath(id, bank string) string {
	return filepath.Join(m.CacheDir, "minions", id, bank+".p")
}

func (m *master) cached(id, bank string) salt.Map {
	stored, _ := os.ReadFile(m.cachePath(id, bank))
	return mapOf(stored)
}

// targeted lists the accepted minions that match. If greedy, one whose grains
// are unknown matches any grain.
func (m *master) targeted(load salt.Map, greedy bool) (ids []string) {
	kind := load.Get("tgt_type").Text()
	for _, id := range keyIDs(m.PKIDir, accepted) {
		grains := m.cached(id, "data").Get("grains")
		if greedy && kind == "grain" && grains == nil || matches(load.Get("tgt"), kind, id, grains) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (m *master) mineGet(load salt.Map) salt.Value {
	var found salt.Map
	for _, id := range m.targeted(load, false) {
		if v := m.cached(id, "mine").Get(load.Get("fun").Text()); v != nil {
			found = append(found, field(id, v))
		}
	}
	return found.Pack()
}
