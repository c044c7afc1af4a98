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
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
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
	running := runningWay(config.Dir)
	if config.Network = config.Network.Or(running.Network); len(config.URLs) == 0 {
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

func examine(ctx context.Context, config Config, r *doctor.Report) error {
	stored, _ := readSettings(config.Dir) // open says what is wrong with them
	s, err := open(config)
	switch {
	case errors.Is(err, identity.ErrNone) && len(config.URLs) > 0:
		r.Pass(doctor.Configuration, "this host has not joined, so only the way to the gateways is checked")
		dialer, err := config.Network.Or(stored.Options).Dialer()
		if dialer.Trace = r.Pass; err != nil {
			return fault.NotJoined.Wrap(err)
		}
		return dialer.Examine(ctx, config.URLs[0], func(ctx context.Context) error { return dialer.Knock(ctx, config.URLs[0]) })
	case errors.Is(err, identity.ErrNone) && stored.Plea != nil:
		return fault.NotJoined.New("accept it with salt-key or `saltgate ca accept`; pass --url to check the way there", "the request of %q is pending", stored.Plea.ID)
	case err != nil:
		return fault.NotJoined.Wrap(err)
	}
	s.doctor, s.view.dir, s.dialer.Trace = true, "", r.Pass
	status, err := s.examineHost(ctx, r)
	if err == nil {
		err = s.examineWay(ctx, r)
	}
	// A minion does not finish starting while it has no master, so it is blamed last.
	if err == nil && !status.MinionConnected {
		err = fmt.Errorf("%w; the rest of the path works", errMinionStopped)
	}
	return err
}

func (s *shim) hasOldMaster() bool {
	return s.settings.Adoption.onTrial() && !s.settings.Adoption.Switched
}

// misdirected reports why the minion's files do not lead it to the shim.
func (s *shim) misdirected(ctx context.Context) error {
	r, err := newRedirection(s.Dir, s.settings, s.home, s.name.ID)
	if err == nil {
		err = r.check(ctx)
	}
	return fault.MinionConfig.Wrap(fault.WithHint(err, "mend that file, and restart the minion"))
}

func (s *shim) examineHost(ctx context.Context, r *doctor.Report) (Status, error) {
	if s.hasOldMaster() {
		r.Passf(doctor.Configuration, "%s is being adopted, and still has its old master", s.name)
	} else if err := s.misdirected(ctx); err != nil {
		return Status{}, err
	} else {
		r.Passf(doctor.Configuration, "%s in %s points at the shim on %s", s.name, s.settings.MinionConfig, s.settings.Listen)
	}
	status, err := ReadStatus(s.Dir)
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
	cert, now := s.identity.Current().Chain[0], time.Now()
	if now.Before(cert.NotBefore) {
		return status, fault.Clock.New(clockHint, "this host's clock says %s, and its certificate was issued at %s", fault.Time(now), fault.Time(cert.NotBefore.Add(identity.Backdate)))
	}
	r.Passf(doctor.Clock, "it says %s", fault.Time(now))
	return status, nil
}

func (s *shim) examineWay(ctx context.Context, r *doctor.Report) error {
	urls := s.urls()
	if len(urls) == 0 {
		return fault.NotJoined.Wrap(errNoURL)
	}
	var l *link
	if err := s.dialer.Examine(ctx, urls[0], func(ctx context.Context) (err error) { l, err = s.dial(ctx, urls[0]); return err }); err != nil {
		return err
	}
	r.Passf(doctor.Identity, "gateway %q admits it, by %s TLS; its certificate lasts until %s", l.Gateway.ID, l.mode(), fault.Time(s.identity.Current().Chain[0].NotAfter))
	r.Pass(doctor.NATS, "the gateway has the roster and the jobs")

	ctx, hangUp := context.WithCancel(ctx)
	defer s.workers.Wait()
	defer hangUp()
	s.view.setLink(l, nil)
	s.start(ctx, l)
	live, err := s.awaitBridges(ctx, l)
	if len(live) > 0 {
		r.Passf(doctor.Bridge, "the fleet has %d running", len(live))
	}
	if err != nil {
		return err
	}
	return s.examineMasters(ctx, slices.DeleteFunc(live, func(b wire.Bridge) bool { return !b.Ready }), r)
}

func (s *shim) awaitBridges(ctx context.Context, l *link) (live []wire.Bridge, trouble error) {
	ctx, cancel := context.WithTimeout(ctx, listTime)
	defer cancel()
	v := s.view
	_ = v.changed.Until(ctx, func() bool { // with no list, there is no bridge
		v.mu.Lock()
		defer v.mu.Unlock()
		live, trouble = slices.Clone(v.live), v.trouble()
		return v.listed == l
	})
	return live, trouble
}

// examineMasters makes a real request of each, and is content with the first answer.
func (s *shim) examineMasters(ctx context.Context, ready []wire.Bridge, r *doctor.Report) (failure error) {
	ctx, cancel := context.WithTimeout(ctx, masterTime)
	defer cancel()
	type outcome struct {
		bridge string
		err    error
	}
	outcomes, asked := make(chan outcome, len(ready)), time.Now()
	for _, b := range ready {
		s.workers.Go(func() { outcomes <- outcome{b.ID, s.askMaster(ctx, b)} })
	}
	for range ready {
		o := <-outcomes
		if o.err == nil {
			r.Passf(doctor.Master, "that of bridge %q answered a request in %s; the fleet has %d ready", o.bridge, time.Since(asked).Round(time.Millisecond), len(ready))
			return nil
		}
		failure = cmp.Or(failure, o.err)
	}
	return failure
}

func (s *shim) askMaster(ctx context.Context, b wire.Bridge) error {
	ask := request{kind: message.KindSalt, body: salt.Map{{Key: "cmd", Value: salt.Str("_file_envs")}}.Pack()}
	reply, err := s.exchange(ctx, b, ask)
	if reply.Status == message.Stale { // the running shim's count is ahead
		reply, err = s.exchange(ctx, b, ask)
	}
	switch {
	case fault.CauseOf(err) != "":
		return fault.WithHint(err, centreHint)
	case err != nil && ctx.Err() != nil:
		return fault.MasterDown.New("see the master's log and load; "+centreHint, "the master of bridge %q gave no answer to a request within %s", b.ID, masterTime)
	case err != nil:
		return fault.MasterDown.New("see the logs of that bridge and its master; "+centreHint, "a request failed: %w", err)
	case reply.Status != message.OK:
		return fault.MasterDown.New(centreHint, "bridge %q: %.300s", b.ID, reply.Reason)
	}
	return nil
}
