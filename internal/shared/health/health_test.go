package health

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func readyMaster(id string) Master {
	advert := bus.BridgeAdvert{Bridge: wire.Bridge{ID: id, Up: true, Ready: true}, Time: time.Now()}
	return Master{Member: record.Member{Name: identity.NewName(identity.Bridge, "", id)}, Advert: advert, Heard: time.Now()}
}

// surveyed has the master serve the same files from one time ago to another.
func surveyed(m *Master, digest string, from, to time.Duration) {
	m.Advert.Survey = bus.Survey{Digest: digest, From: m.Advert.Time.Add(-from), To: m.Advert.Time.Add(-to)}
}

func TestAFleetIsWellOnlyIfAJobWouldRun(t *testing.T) {
	away := Example{"web1", Health{State: Down, Cause: fault.Disconnected, Why: "away", Next: "look"}}
	for name, c := range map[string]struct {
		change func(*Fleet)
		state  State
		cause  fault.Cause
	}{
		"nothing":                    {func(*Fleet) {}, Well, ""},
		"one of a thousand is away":  {func(f *Fleet) { f.Minions, f.Commonest = Census{Well: 999, Down: 1}, away }, Well, ""},
		"a quarter is away":          {func(f *Fleet) { f.Minions, f.Commonest = Census{Well: 3, Down: 1}, away }, Degraded, fault.Disconnected},
		"the only minion is away":    {func(f *Fleet) { f.Minions, f.Commonest = Census{Down: 1}, away }, Down, fault.Disconnected},
		"no master":                  {func(f *Fleet) { f.Masters = nil }, Down, fault.NoBridge},
		"no minion":                  {func(f *Fleet) { f.Minions = Census{} }, Unknown, fault.NoMinion},
		"the centre cannot be seen":  {func(f *Fleet) { f.Centre = Of(Unknown, WhyBlind(nil)) }, Unknown, fault.NATSDown},
		"the manifest has expired":   {func(f *Fleet) { f.Manifest.Expires = time.Time{} }, Down, fault.Manifest},
		"it is shut out":             {func(f *Fleet) { f.Manifest.ShutOut = true }, Down, fault.OverQuota},
		"an advert is old":           {func(f *Fleet) { f.Masters[0].Heard = time.Now().Add(-bus.AdvertLife) }, Degraded, fault.BridgeDown},
		"an ephemeral master's gone": {func(f *Fleet) { f.Masters[0].Gone, f.Masters[0].Member.Ephemeral = true, time.Hour }, Well, ""},
		"a bridge drains":            {func(f *Fleet) { f.Masters[0].Advert.Leaving = true }, Degraded, fault.Draining},
		"a bridge's clock is wrong":  {func(f *Fleet) { f.Masters[0].Advert.Time = time.Now().Add(time.Hour) }, Degraded, fault.Clock},
		"NATS stores no job":         {func(f *Fleet) { f.Masters = f.Masters[:1]; f.Masters[0].Advert.JobWait = time.Minute }, Down, fault.NATSDown},
		"every minion is suspended":  {func(f *Fleet) { f.Minions, f.Suspended = Census{}, 2 }, Down, fault.AllSuspended},
		"the only bridge's jobs expire at once": {func(f *Fleet) {
			f.Masters = f.Masters[:1]
			f.Masters[0].JobExpiry, f.Masters[0].GatewaySkew = time.Minute, 2*time.Minute
		}, Down, fault.Clock},
		"a cordon beside a clone": {func(f *Fleet) {
			f.Masters[0].Advert.Bridge.Ready, f.Masters[0].Advert.Why = false, "it is cordoned"
			f.Clone = Example{"web1", ill(Degraded, fault.Cloned, "reset it", "it is cloned")}
		}, Degraded, fault.Cloned},
		"a bridge makes a cause up": {func(f *Fleet) {
			f.Masters[0].Advert = bus.BridgeAdvert{Why: "so", Cause: "a new label", Time: time.Now(), Since: time.Now().AddDate(20_000, 0, 0)}
		}, Degraded, fault.MasterDown},
		"one master has fetched sooner": {func(f *Fleet) {
			surveyed(&f.Masters[0], "old", time.Hour, 15*time.Second)
			surveyed(&f.Masters[1], "new", 10*time.Second, 0)
		}, Well, ""},
		"files have differed for a while": {func(f *Fleet) {
			surveyed(&f.Masters[0], "old", time.Hour, 0)
			surveyed(&f.Masters[1], "new", 10*time.Second, 0)
		}, Degraded, fault.FilesDiffer},
	} {
		f := Fleet{
			Manifest: record.Manifest{Fleet: "shop", Expires: time.Now().Add(time.Hour)}, Centre: Worst(),
			Masters: []Master{readyMaster("a"), readyMaster("b")}, Minions: Census{Well: 2},
		}
		c.change(&f)
		got := f.Judge()
		if _, err := json.Marshal(got); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if got.State != c.state || got.Cause != c.cause || got.State != Well && (got.Why == "" || got.Next == "") {
			t.Errorf("%s: want %s %s with a reason and a next step, got %+v", name, c.state, c.cause, got)
		}
	}
}

func TestAnEmptyOrSuspendedFleetRaisesNoAlarmBesideOthers(t *testing.T) {
	fleets := map[string]Health{"new": {State: Unknown, Cause: fault.NoMinion}, "unpaid": {State: Down, Cause: fault.Suspended}}
	if got := Overall(Worst(), fleets); got.State == Well {
		t.Errorf("with no fleet that runs a job: %+v", got)
	}
	fleets["shop"] = Worst()
	if got := Overall(Worst(), fleets); got.State != Well {
		t.Errorf("beside one that does: %+v", got)
	}
}

func TestATrialNamesTheHopThatFailed(t *testing.T) {
	const ms = time.Millisecond
	result := func(heard, queued time.Duration, m bus.TriedMinion) bus.TrialResult {
		m.ID = "web1"
		return bus.TrialResult{Heard: heard, Queued: queued, Minions: []bus.TriedMinion{m}}
	}
	queued, stopped := result(ms, 2*ms, bus.TriedMinion{}), Health{State: Down, Cause: fault.MinionStopped}
	overQuota := result(ms, 0, bus.TriedMinion{})
	overQuota.Refusal = wire.ReasonOf(record.JobsQuota.Exceeded("shop"))
	for _, c := range []struct {
		trial Trial
		hop   string
		cause fault.Cause
	}{
		{Trial{}, "bridge", fault.BridgeDown},
		{Trial{Result: result(0, 0, bus.TriedMinion{})}, "master", fault.MasterDown},
		{Trial{Result: result(ms, 0, bus.TriedMinion{})}, "nats", fault.NATSDown},
		{Trial{Result: overQuota}, "nats", fault.OverQuota},
		{Trial{Result: queued, Health: Worst()}, "gateway", fault.Undelivered},
		{Trial{Result: queued, Health: stopped}, "minion", fault.MinionStopped},
		{Trial{Result: queued, Health: Worst(), WasDelivered: true}, "minion", fault.NoAnswer},
		{Trial{Result: result(ms, 2*ms, bus.TriedMinion{Answered: 3 * ms})}, "return", fault.MasterDown},
		{Trial{Result: result(ms, 2*ms, bus.TriedMinion{Answered: 3 * ms, Shown: 4 * ms, Retcode: 1})}, "minion", fault.JobFailed},
		{Trial{Result: result(ms, 2*ms, bus.TriedMinion{Answered: 3 * ms, Shown: 4 * ms})}, "return", ""},
	} {
		c.trial.Minion = "web1"
		hops, got := c.trial.Judge()
		if last := hops[len(hops)-1]; last.Name != c.hop || got.Cause != c.cause || last.OK != (c.cause == "") {
			t.Errorf("want %s at %s, got %+v after %+v", c.cause, c.hop, got, hops)
		}
	}
}
