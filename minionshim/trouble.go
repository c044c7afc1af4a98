package minionshim

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	// A trouble that is over sooner is part of some start or restart.
	lastsFor = 10 * time.Second
	// A diagnosis costs the gateways a few more dials, which a whole fleet must not
	// make at every blip.
	diagnoseAfter = 3
	diagnoseEvery = 5 * time.Minute

	centreHint = "`saltgate doctor` at the centre says more"
)

var (
	errShimStopped   = fault.ShimStopped.New("start `saltgate-shim run`", "the shim is not running")
	errMinionStopped = fault.MinionStopped.New("start salt-minion, or restart it if it ran before join", "the minion is not connected to the shim")
)

// trouble reports why the link is of no use. The caller holds v.mu.
func (v *view) trouble() error {
	switch stale := v.manifest.Value.Fresh(time.Now()); {
	case v.link.skew.Abs() > maxSkew:
		way := "ahead of"
		if v.link.skew < 0 {
			way = "behind"
		}
		return fault.Clock.New(clockHint, "on connecting, this host's clock was %s %s that of gateway %q", v.link.skew.Abs().Round(time.Second), way, v.link.Gateway.ID)
	case stale != nil:
		return stale
	case len(v.live) == 0:
		return fault.NoBridge.New("start `saltgate bridge` beside a master; "+centreHint, "no bridge of the fleet is running")
	case !slices.ContainsFunc(v.live, func(b wire.Bridge) bool { return b.Up }):
		return fault.MasterDown.New("start salt-master; "+centreHint, "no master of the fleet is ready: %d bridge(s) run, and none can use its master", len(v.live))
	case !slices.ContainsFunc(v.live, func(b wire.Bridge) bool { return b.Ready }):
		return fault.MasterNotReady.New(centreHint, "no master of the fleet is ready: each that runs is starting, cordoned or unfit")
	}
	return nil
}

// lasting logs a trouble once it has lasted, and then its end.
type lasting struct {
	cause  fault.Cause
	since  time.Time
	logged fault.Cause
}

func (l *lasting) watch(log *slog.Logger, trouble error) {
	if cause := fault.CauseOf(trouble); cause != l.cause {
		l.cause, l.since = cause, time.Now()
	}
	switch {
	case l.cause == l.logged:
		return
	case trouble == nil:
		log.Info("the minion can be commanded again")
	case l.cause == fault.Clock, time.Since(l.since) >= lastsFor:
		log.Warn("the minion cannot be commanded", fault.Attr(trouble))
	default:
		return
	}
	l.logged = l.cause
}

// diagnosis is the latest look behind a failure to connect. stayConnected owns it.
type diagnosis struct {
	failures int // in a row
	at       time.Time
	of       fault.Cause
	found    error
}

// explain returns what was found behind failures like err, or err.
func (d *diagnosis) explain(err error) error {
	if d.found != nil && d.of == fault.CauseOf(err) && time.Since(d.at) < diagnoseEvery {
		return d.found
	}
	return err
}

// diagnose explains err, which came from the first of urls, after a new look if one is due.
func (s *shim) diagnose(ctx context.Context, urls []string, err error) error {
	d, cause := &s.diagnosis, fault.CauseOf(err)
	slow := cause == fault.Timeout || cause == fault.Stalled // these have lasted, by their nature
	if d.failures++; len(urls) > 0 && (slow || d.failures >= diagnoseAfter) && (cause != d.of || time.Since(d.at) >= diagnoseEvery) {
		d.at, d.of, d.found = time.Now(), cause, nil
		if found := s.dialer.Diagnose(ctx, urls[0], err); fault.CauseOf(found) != cause {
			d.found = found
			s.view.setLink(nil, found)
		}
	}
	return d.explain(err)
}
