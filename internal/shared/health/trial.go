package health

import (
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Trial is the facts about one doctor's job and one minion.
type Trial struct {
	Result bus.TrialResult // zero if the bridge has not answered
	Minion string
	// These are as they were afterwards.
	Health       Health
	WasDelivered bool
}

// hops is a job's way so far.
type hops struct {
	all     []doctor.Hop
	reached time.Duration
}

func (h *hops) add(name string, end time.Duration, ok bool) {
	took := max(0, end-h.reached) // a return can overtake the news that its job is stored
	h.all = append(h.all, doctor.Hop{Name: name, OK: ok, Millis: float64(took.Microseconds()) / 1000})
	h.reached += took
}

func (h *hops) fail(name string, why Health) ([]doctor.Hop, Health) {
	h.add(name, bus.TrialTime, false)
	return h.all, why
}

// Judge returns the hops that the job has passed, and then the one that has failed, if any.
func (t Trial) Judge() ([]doctor.Hop, Health) {
	var way hops
	r := t.Result
	at := slices.IndexFunc(r.Minions, func(m bus.TriedMinion) bool { return m.ID == t.Minion })
	switch {
	case at < 0:
		return way.fail("bridge", ill(Down, fault.BridgeDown, "see that bridge's log, and its clock", "the bridge has not answered"))
	case r.Refusal != nil && r.Heard == 0:
		way.add("master", r.Refused, false)
		return way.all, Of(Down, fault.MasterDown.Wrap(r.Refusal.Err()))
	case r.Heard == 0:
		return way.fail("master", ill(Down, fault.MasterDown, "see the master's log", "the master has taken the job, and not sent it out"))
	}
	way.add("master", r.Heard, true)
	if r.Refusal != nil {
		way.add("nats", r.Refused, false)
		return way.all, Of(Down, fault.NATSDown.Wrap(r.Refusal.Err()))
	}
	minion := r.Minions[at]
	if r.Queued == 0 && minion.Answered == 0 {
		return way.fail("nats", ill(Down, fault.NATSDown, "see the bridge's log, and the disk of NATS", "NATS has not stored the job"))
	}
	way.add("nats", r.Queued, true)
	if minion.Answered == 0 {
		return way.fail(t.whyNoAnswer())
	}
	way.add("minion", minion.Answered, minion.Retcode == 0)
	switch {
	case minion.Retcode != 0:
		return way.all, ill(Down, fault.JobFailed, "`saltgate jobs JID` has its answer", "the job failed there with retcode %d", minion.Retcode)
	case minion.Shown == 0:
		return way.fail("return", ill(Down, fault.MasterDown, "see the master's log, and its disk", "the master has not taken the return"))
	}
	way.add("return", minion.Shown, true)
	return way.all, Worst()
}

func (t Trial) whyNoAnswer() (hop string, why Health) {
	switch {
	case t.WasDelivered:
		return "minion", ill(Down, fault.NoAnswer, "see salt-minion's log there, and restart it", "salt-minion was given the job, and has not answered")
	case t.Health.Cause == fault.MinionStopped:
		return "minion", t.Health
	case t.Health.Cause == fault.ShimStopped:
		return "shim", t.Health
	case !t.Health.WouldRun():
		return "gateway", t.Health
	}
	return "gateway", ill(Down, fault.Undelivered, shimDoctor+", and see its gateway's log", "its shim has not said that it got the job")
}
