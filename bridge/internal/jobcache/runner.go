package jobcache

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/history"
)

// start says where a runner runs.
type start struct {
	Bridge        string    `msgpack:"bridge"`
	MasterStarted time.Time `msgpack:"master_started"`
	Master        string    `msgpack:"master"` // the id under which it will return
	Function      string    `msgpack:"fun"`
	User          string    `msgpack:"user"`
}

// StoreStart lists a runner that is under way. Salt stores one only when it has ended, so one whose master dies would
// leave no trace.
func (k *Keeper) StoreStart(ctx context.Context, jid, function, user string) error {
	features := k.Bus.Features()
	if !features.SharesHistory || !features.StoresRunners {
		return nil
	}
	s := start{Bridge: k.Peers.Self, MasterStarted: k.Master.Config().Started(), Master: features.ID, Function: function, User: user}
	outline := texts("id", s.Master, "tgt", s.Master, "jid", jid, "fun", function, "user", user)
	return k.add(ctx, features.Keep(), []history.Record{
		{Kind: history.Outline, JID: jid, Data: []byte(outline.Pack())},
		{Kind: history.Start, JID: jid, Data: pack.Encode(s)},
	})
}

// texts makes a map of keys and values in turn.
func texts(pairs ...string) (m salt.Map) {
	for pair := range slices.Chunk(pairs, 2) {
		m = append(m, salt.Field{Key: pair[0], Value: salt.Str(pair[1])})
	}
	return m
}

// runnerWatch finds out, as a job's results are read, whether it is a runner whose master has gone.
type runnerWatch struct {
	running  map[string]time.Time // when each bridge's master started
	started  *history.Record
	returned map[string]bool
}

// watchRunner comes before the reading. A master that ends later has stored its results by then.
func (k *Keeper) watchRunner() *runnerWatch {
	w := &runnerWatch{running: map[string]time.Time{k.Peers.Self: k.Master.Config().Started()}, returned: map[string]bool{}}
	for _, peer := range k.Peers.Live() {
		w.running[peer.Bridge.ID] = peer.MasterStarted
	}
	return w
}

// sift returns the records that are for the module.
func (w *runnerWatch) sift(records []history.Record) (others []history.Record) {
	for _, r := range records {
		if r.Kind == history.Start {
			w.started = &r
			continue
		}
		w.returned[r.Minion] = true
		others = append(others, r)
	}
	return others
}

// verdict stands for the return of a runner that will give none. It is not stored, as its master may only be cut off.
func (w *runnerWatch) verdict() []history.Record {
	if w.started == nil {
		return nil
	}
	s, err := pack.Decode[start](w.started.Data)
	if err != nil || w.returned[s.Master] || w.running[s.Bridge].Equal(s.MasterStarted) {
		return nil
	}
	text := fmt.Sprintf("Interrupted: the master of the bridge %s went away before this had ended.", s.Bridge)
	outcome := texts("fun", s.Function, "jid", w.started.JID, "user", s.User, "return", text).
		With("success", salt.Bool(false)).
		With("retcode", salt.Int(1))
	data := salt.Map{{Key: "return", Value: outcome.Pack()}}
	return []history.Record{{Kind: history.Return, JID: w.started.JID, Minion: s.Master, Data: []byte(data.Pack())}}
}
