package minionshim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/jobs"
	"github.com/saltgate/saltgate/minionshim/internal/state"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// With a doctor's dial of 6 s, and 1 s to hang up, these take 14 s.
const (
	listTime   = 2 * time.Second
	masterTime = 5 * time.Second
)

// Doctor walks the path from the minion to a master, and stops at the first fault.
// It writes nothing, and takes nothing from a shim that runs. It returns an error
// only for a config that it cannot use.
func Doctor(ctx context.Context, config Config) (doctor.Report, error) {
	var r doctor.Report
	if err := config.Check(); err != nil {
		return r, err
	}
	config.Log = slog.New(slog.DiscardHandler)
	config.readOnly = true
	running := runningWay(config.Dir)
	config.Network = config.Network.Or(running.Network)
	if len(config.URLs) == 0 {
		config.URLs = running.URLs
	}
	if _, err := identity.Load(config.Dir); errors.Is(err, fs.ErrPermission) {
		return r, fault.New("run it as root, or as the shim's user", "%s", err.Error())
	}
	if err := examine(ctx, config, &r); err != nil {
		r.FailOnPath(err)
	}
	return r, ctx.Err()
}

// examination is a doctor's own connection, beside that of the shim.
type examination struct {
	*host
	tasks  *task.Group
	uplink *uplink.Uplink
	client *uplink.Client
}

func examine(ctx context.Context, config Config, r *doctor.Report) error {
	stored, _ := state.Read(config.Dir) // openHost says what is wrong with them
	h, err := openHost(config)
	switch {
	case errors.Is(err, identity.ErrNone) && len(config.URLs) > 0:
		r.Pass(doctor.Configuration, "this host has not joined, so only the way to the gateways is checked")
		dialer, err := config.Network.Or(stored.Options).Dialer()
		if err != nil {
			return fault.NotJoined.Wrap(err)
		}
		dialer.Trace = r.Pass
		return dialer.Examine(ctx, config.URLs[0], func(ctx context.Context) error { return dialer.Knock(ctx, config.URLs[0]) })
	case errors.Is(err, identity.ErrNone) && stored.Pending != nil:
		return fault.NotJoined.New(
			"accept it with salt-key or `saltgate ca accept`; pass --url to check the way there",
			"the request of %q is pending",
			stored.Pending.ID,
		)
	case err != nil:
		return fault.NotJoined.Wrap(err)
	}
	h.dialer.Trace = r.Pass
	e := &examination{host: h, tasks: task.NewGroup(ctx)}
	defer e.tasks.Stop()
	e.uplink = h.newUplink(e.tasks, &jobs.Queue{}, func() wire.Hello { return wire.Hello{Software: h.Software, Probe: true} })
	e.client = uplink.NewClient(e.uplink)
	status, err := e.examineHost(ctx, r)
	if err == nil {
		err = e.examineWay(ctx, r)
	}
	// A minion does not finish starting while it has no master, so it is blamed last.
	if err == nil && !status.MinionConnected {
		err = fmt.Errorf("%w; the rest of the path works", errMinionStopped)
	}
	return cmp.Or(err, h.wrongClock())
}

func (e *examination) hasOldMaster() bool {
	return e.settings.Adoption.OnTrial() && !e.settings.Adoption.Switched
}

func (e *examination) examineHost(ctx context.Context, r *doctor.Report) (Status, error) {
	if e.hasOldMaster() {
		r.Passf(doctor.Configuration, "%s is being adopted, and still has its old master", e.name)
	} else if err := e.misdirected(ctx); err != nil {
		return Status{}, err
	} else {
		r.Passf(doctor.Configuration, "%s in %s points at the shim on %s", e.name, e.settings.MinionConfig, e.settings.Listen)
	}
	status, err := ReadStatus(e.Dir)
	switch {
	case err != nil:
		return status, fault.ShimStopped.Wrap(err)
	case status.Cause == fault.ShimStopped:
		return status, errShimStopped
	case status.MinionConnected && !status.Connected:
		r.Pass(doctor.Minion, "the shim runs, and the minion listens to it; the shim has no gateway, and keeps trying")
	case status.MinionConnected:
		r.Pass(doctor.Minion, "the shim runs, and the minion listens to it")
	default:
		r.Pass(doctor.Minion, "the shim runs; the minion does not listen, and may be waiting for the rest of the path")
	}
	r.Passf(doctor.Clock, "it says %s", fault.Time(time.Now()))
	return status, nil
}

func (e *examination) examineWay(ctx context.Context, r *doctor.Report) error {
	urls := e.urls()
	if len(urls) == 0 {
		return fault.NotJoined.Wrap(uplink.ErrNoURL)
	}
	var l *uplink.Link
	dial := func(ctx context.Context) (err error) {
		l, err = e.uplink.Dial(ctx, urls[0])
		return err
	}
	if err := e.dialer.Examine(ctx, urls[0], dial); err != nil {
		return err
	}
	r.Passf(
		doctor.Identity,
		"gateway %q admits it, by %s TLS; its certificate lasts until %s",
		l.Gateway.ID, l.Mode(), fault.Time(e.identity.Current().Chain[0].NotAfter),
	)
	r.Pass(doctor.NATS, "the gateway has the roster and the jobs")

	e.uplink.Use(l)
	live, err := e.awaitBridges(ctx)
	if len(live) > 0 {
		r.Passf(doctor.Bridge, "the fleet has %d running", len(live))
	}
	if err != nil {
		return err
	}
	if e.view.Clock.Skew().Abs() > identity.Backdate { // no request would be sealed
		if err := (&uplink.Timekeeper{Client: e.client}).Ask(ctx); err != nil {
			return fault.Clock.Wrap(err)
		}
	}
	return e.examineMasters(ctx, slices.DeleteFunc(live, func(b wire.Bridge) bool { return !b.Ready }), r)
}

func (e *examination) awaitBridges(ctx context.Context) (live []wire.Bridge, trouble error) {
	ctx, cancel := context.WithTimeout(ctx, listTime)
	defer cancel()
	_ = e.view.Await(ctx, func() bool { return e.view.State().Listed }) // with no list, there is no bridge
	now := e.view.State()
	return now.Bridges, now.Problem
}

// examineMasters makes a real request of each, and is content with the first answer.
func (e *examination) examineMasters(ctx context.Context, ready []wire.Bridge, r *doctor.Report) (failure error) {
	ctx, cancel := context.WithTimeout(ctx, masterTime)
	defer cancel()
	type outcome struct {
		bridge string
		err    error
	}
	outcomes, asked := make(chan outcome, len(ready)), time.Now()
	for _, b := range ready {
		e.tasks.Go(func(context.Context) { outcomes <- outcome{b.ID, e.askMaster(ctx, b)} })
	}
	for range ready {
		o := <-outcomes
		if o.err == nil {
			r.Passf(
				doctor.Master,
				"that of bridge %q answered a request in %s; the fleet has %d ready",
				o.bridge, time.Since(asked).Round(time.Millisecond), len(ready),
			)
			return nil
		}
		failure = cmp.Or(failure, o.err)
	}
	return failure
}

func (e *examination) askMaster(ctx context.Context, b wire.Bridge) error {
	ask := uplink.Request{Kind: message.KindSalt, Body: salt.Map{{Key: "cmd", Value: salt.Str("_file_envs")}}.Pack()}
	reply, err := e.client.Exchange(ctx, b, ask)
	if reply.Status == message.Stale { // the running shim's count is ahead
		reply, err = e.client.Exchange(ctx, b, ask)
	}
	switch {
	case fault.CauseOf(err) != "":
		return fault.WithHint(err, uplink.CentreHint)
	case err != nil && ctx.Err() != nil:
		return fault.MasterDown.New(
			"see the master's log and load; "+uplink.CentreHint,
			"the master of bridge %q gave no answer to a request within %s",
			b.ID, masterTime,
		)
	case err != nil:
		return fault.MasterDown.New("see the logs of that bridge and its master; "+uplink.CentreHint, "a request failed: %w", err)
	case reply.Status != message.OK:
		return fault.MasterDown.New(uplink.CentreHint, "bridge %q: %.300s", b.ID, reply.Reason)
	}
	return nil
}
