package requests

import (
	"errors"
	"maps"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

var errNoSyndic = fault.New("join again with an empty --dir, and a token of `saltgate ca token --mandate syndic --replace`",
	"a syndic uses this shim, whose certificate is that of an ordinary minion")

// storeForwarded splits what a syndic has gathered, so that each part goes to
// the master that published its job.
func (h *Handler) storeForwarded(load salt.Map) (err error) {
	if h.Self().Mandate() != identity.Syndic {
		return errNoSyndic
	}
	key, items := "events", slices.Collect(load.Get("events").Items())
	if load.Get("cmd").Text() == "_syndic_return" {
		key = "load"
		items = slices.Collect(load.Get("load").Items())
		if !load.Get("load").IsList() {
			items = []salt.Value{load.Without("cmd").Pack()}
			load = salt.Map{{Key: "cmd", Value: load.Get("cmd")}}
		}
	}
	parts := map[string][]salt.Value{}
	for _, item := range items {
		jid := item.Get("jid").Text()
		if key == "events" {
			jid = item.Get("data").Get("jid").Text()
			if jid == "" {
				jid = item.Get("tag").Text() // a job's oldest tag is its bare jid
			}
			if h.Journal.Find(jid).Bridge == "" {
				jid = ""
			}
		}
		parts[jid] = append(parts[jid], item)
	}
	for _, jid := range slices.Sorted(maps.Keys(parts)) {
		for _, part := range inParts(load.With(key, salt.List(parts[jid]...))) {
			err = errors.Join(err, h.storeFor(jid, part))
		}
	}
	return err
}
