package standin

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
)

func (m *master) newJID() string {
	now := time.Now().UTC().Truncate(time.Microsecond)
	if !now.After(m.lastJob) {
		now = m.lastJob.Add(time.Microsecond)
	}
	m.lastJob = now
	return salt.JID(now)
}

// publish sends out a job for the salt command, unless no minion is expected.
func (m *master) publish(load salt.Map) ([]byte, error) {
	if load.Get("key").Text() != m.rootKey {
		return nil, errors.New("publishing needs the root key")
	}
	ids := m.targeted(load, true)
	var missing []string
	if load.Get("tgt_type").Text() == "list" {
		missing = slices.DeleteFunc(listed(load.Get("tgt")), func(id string) bool { return slices.Contains(ids, id) })
	}
	expected := salt.Map{field("minions", textList(ids)), field("missing", textList(missing))}
	if len(ids) == 0 {
		return dict(text("enc", "clear"), field("load", expected.With("jid", salt.Nil()).Pack())), nil
	}
	jid := cmp.Or(load.Get("jid").Text(), m.newJID())
	job := load.Without("cmd", "key").With("jid", salt.Str(jid))
	m.serial++
	frame, err := m.wire.Job(job, m.serial, salt.Algos{Sig: m.Options.Text("publish_signing_algorithm")})
	if err != nil {
		return nil, err
	}
	m.fire(jid, dict(field("minions", textList(ids))))
	m.fire("salt/job/"+jid+"/new", merge(job.Without("ret"), expected).Pack())
	m.jobs.send(frame)
	return dict(text("enc", "clear"), field("load", expected.With("jid", salt.Str(jid)).Pack())), nil
}
