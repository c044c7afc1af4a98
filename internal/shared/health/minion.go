package health

import (
	"cmp"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

const shimDoctor = "run `saltgate-shim doctor` on that host"

// OfMinion judges a minion by itself, whatever its masters do. A refusal is why a gateway has lately turned it away.
func OfMinion(m record.Member, shim presence.Minion, refusal error) Health {
	h := ofMinion(m, shim, refusal)
	h.Since = timespan.Plain(h.Since)
	return h
}

func ofMinion(m record.Member, shim presence.Minion, refusal error) Health {
	changed := shim.Since
	if shim.Changed != 0 {
		changed = time.Unix(shim.Changed, 0)
	}
	switch {
	case m.State != record.Active:
		return Of(Down, m.Admit(m.Name, m.Key)).since(m.Changed)
	case !shim.Connected:
		return ofAbsent(m, shim, refusal)
	case shim.MinionDown:
		return Health{Down, changed, fault.MinionStopped, "its salt-minion is not running, or is frozen", "start salt-minion on that host"}
	case len(shim.Clones) > 0:
		const next = "on the copy, run `saltgate-shim reset --copy`, and join it under an id of its own"
		why := "the hosts " + strings.Join(shim.Clones, " and ") + " share its identity, and jobs go to " + shim.Address
		return Health{Degraded, changed, fault.Cloned, why, next}
	case shim.Notice == wire.NoticeDiskFull:
		return Health{Degraded, changed, fault.DiskFull, shim.Notice, "make room on that host; jobs still run"}
	case shim.Skew != 0:
		return Health{Degraded, changed, fault.Clock, "its clock is " + timespan.Skew(shim.Skew), setClock}
	}
	return Health{State: Well, Since: changed}
}

func ofAbsent(m record.Member, shim presence.Minion, refusal error) Health {
	switch {
	case refusal != nil:
		h := Of(Down, fault.Disconnected.Wrap(fault.WithHint(refusal, shimDoctor)))
		return h.since(cmp.Or(shim.LastSeen, m.Enrolled))
	case shim.LastSeen.IsZero():
		return Health{Down, m.Enrolled, fault.NeverConnected, "it has joined, and its shim has not connected", "start saltgate-shim on that host"}
	case shim.Cause == fault.ShimStopped:
		return Health{Down, shim.LastSeen, fault.ShimStopped, "its shim was stopped", "start saltgate-shim on that host"}
	}
	const next = "see whether that host and its shim run; if so, " + shimDoctor
	return Health{Down, shim.LastSeen, fault.Disconnected, "it is not connected: " + shim.Why, next}
}

// Behind returns a minion's health in a fleet whose jobs have that path.
func (h Health) Behind(path Health) Health {
	if path.State == Unknown || h.WouldRun() && !path.WouldRun() {
		return path
	}
	return h
}
