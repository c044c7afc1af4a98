package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	maxSkew  = 20 * time.Second
	setClock = "set the clock that is wrong, and keep it right with NTP"
	// maxJobWait is far more than NATS needs to store a job.
	maxJobWait = 5 * time.Second
)

// Part is a gateway or a bridge on the roster, with its last advert.
type Part[Advert bus.GatewayAdvert | bus.BridgeAdvert] struct {
	Member record.Member
	Advert Advert
	Heard  time.Time // zero if it has not been
	Gone   bool      // it has said goodbye

	// A gateway drops a job that has expired by its own clock. So a bridge has these too.
	JobExpiry   time.Duration
	GatewaySkew time.Duration
}

// Gateway is one gateway's facts.
type Gateway = Part[bus.GatewayAdvert]

// Master is one bridge's facts, which include its master's.
type Master = Part[bus.BridgeAdvert]

// IsRunning reports whether its advert is still believed.
func (p Part[_]) IsRunning() bool { return !p.Gone && time.Since(p.Heard) < bus.AdvertLife }

// isMissed is false of a part that is expected to come and go, and has gone.
func (p Part[_]) isMissed() bool { return p.IsRunning() || p.Member.Ephemeral == 0 }

func (p Part[_]) silent(cause fault.Cause, what string) Health {
	role := string(p.Member.Name.Role)
	revoke := "saltgate ca revoke --role " + role
	if p.Member.Name.Role.InFleet() {
		revoke += " --fleet " + p.Member.Name.Fleet
	}
	next := "start `saltgate " + role + "` there, or see its log; if it is gone for good, run `" + revoke + " ID`"
	if p.Gone {
		return Health{Down, p.Heard, cause, what + " was stopped", next}
	}
	return Health{Down, p.Heard, cause, what + " is silent: it has stopped, is frozen, or cannot reach NATS", next}
}

// onTime judges a part that has no other trouble, and whose advert is dated said.
func (p Part[_]) onTime(said time.Time) Health {
	if skew := said.Sub(p.Heard); !said.IsZero() && skew.Abs() > maxSkew {
		return ill(Degraded, fault.Clock, setClock, "its clock is %s", timespan.Skew(skew))
	}
	return Health{State: Well}
}

// OfGateway judges one gateway.
func OfGateway(g Gateway) Health {
	switch why := g.Advert.Why; {
	case !g.IsRunning():
		return g.silent(fault.GatewayDown, "it")
	case g.Advert.Ready:
		return g.onTime(g.Advert.Time)
	case why == nil:
		return ill(Down, fault.GatewayDown, "see its log", "it is not ready")
	case why.Cause == fault.Draining:
		return Of(Down, why.Err())
	default:
		return ill(Down, fault.GatewayDown, why.Hint, "%.300s", why.Text)
	}
}

// GatewaySkew returns how far ahead the clock is of the ready gateway that would take most jobs.
func GatewaySkew(all []Gateway) time.Duration {
	var skews []time.Duration
	for _, g := range all {
		if g.IsRunning() && g.Advert.Ready && !g.Advert.Time.IsZero() {
			skews = append(skews, g.Advert.Time.Sub(g.Heard))
		}
	}
	if len(skews) == 0 {
		return 0
	}
	return slices.Min(skews)
}

// OfMaster says whether a job that is typed on one master would run.
func OfMaster(m Master) Health {
	a := m.Advert
	because := func(state State, cause fault.Cause, next string) Health {
		if a.Cause.Place() != 0 { // it becomes a metric's label, so it must be one that this release knows
			cause = a.Cause
		}
		return ill(state, cause, fmt.Sprintf("%.300s", cmp.Or(a.Hint, next)), "%.300s", a.Why).since(m.Heard.Add(min(0, a.Since.Sub(a.Time))))
	}
	switch {
	case !m.IsRunning():
		return m.silent(fault.BridgeDown, "its bridge")
	case !a.Bridge.Up:
		return because(Down, fault.MasterDown, "start salt-master there; if it runs, see its log and load, and the bridge's log")
	case a.Cause == fault.DiskFull:
		return because(Down, fault.DiskFull, "")
	case a.JobWait > maxJobWait:
		return ill(Down, fault.NATSDown, "see the log of NATS, and its disk", "NATS does not store its jobs")
	case m.JobExpiry > 0 && m.GatewaySkew-a.Time.Sub(m.Heard) >= m.JobExpiry:
		behind := timespan.Skew(a.Time.Sub(m.Heard) - m.GatewaySkew)
		return ill(Down, fault.Clock, setClock, "beside the gateways' its clock is %s, so its jobs expire at once", behind)
	case a.Leaving:
		return ill(Degraded, fault.Draining, "use another master; this one ends once its jobs have", "its bridge has been told to stop")
	case !a.Bridge.Ready:
		return because(Degraded, fault.MasterNotReady, "see that bridge's log")
	}
	return m.onTime(a.Time)
}
