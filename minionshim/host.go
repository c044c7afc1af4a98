package minionshim

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/jobs"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/redirect"
	"github.com/saltgate/saltgate/minionshim/internal/state"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// host is a directory that has joined, as the shim and the commands beside it all need it.
type host struct {
	Config
	settings state.Settings
	name     identity.Name
	identity *enrol.Keeper
	dialer   tunnel.Dialer
	home     *minionconf.Home
	view     *uplink.View
	tally    *tally.Tally
}

func openHost(config Config) (*host, error) {
	holder, err := identity.Hold(config.Dir, identity.Minion)
	if errors.Is(err, identity.ErrNone) {
		return nil, fault.WithHint(err, state.JoinHint)
	}
	if err != nil {
		return nil, err
	}
	settings, err := state.Read(config.Dir)
	if err != nil {
		return nil, err
	}
	dialer, err := config.Network.Or(settings.Options).Dialer()
	if err != nil {
		return nil, err
	}
	self := holder.Current()
	dialer.Self = holder.Current
	view, err := uplink.OpenView(config.Dir, self, config.readOnly)
	if err != nil {
		return nil, err
	}
	if len(config.URLs) == 0 {
		config.URLs = settings.URLs
	}
	h := &host{
		Config: config, settings: settings, name: self.Name, dialer: dialer,
		home: settings.Home(config.Dir), view: view, tally: tally.New(config.Log),
	}
	route := func() caapi.Route { return caapi.Route{Addresses: h.urls(), Dial: h.dialer.Relay} }
	h.identity = &enrol.Keeper{Holder: holder, Log: config.Log, Route: route, Now: view.Clock.Now, MakeRoom: func() { state.MakeRoom(h.Dir) }}
	return h, nil
}

func (h *host) urls() []string { return h.view.URLs(h.URLs, h.identity) }

func (h *host) newUplink(tasks *task.Group, queue *jobs.Queue, hello func() wire.Hello) *uplink.Uplink {
	return uplink.New(uplink.Config{
		Identity: h.identity, Dialer: h.dialer, URLs: h.URLs, View: h.view, Jobs: queue, Hello: hello,
		Tasks: tasks, Log: h.Log, Tally: h.tally,
	})
}

// loadMinion returns the minion's configuration, or the last that Salt could read.
func (h *host) loadMinion(ctx context.Context) minionconf.Minion {
	before := h.home.Last()
	minion, err := h.home.Load(ctx)
	if err == nil && minion.Stamp != before.Stamp {
		err = state.SaveMinion(h.Dir, minion)
	}
	h.tally.NoteError(ctx, "cannot take up the minion's configuration", err)
	return minion
}

// procDirs returns where Salt notes the running jobs. Each id of a deltaproxy has a cache of its own.
func (h *host) procDirs() []string {
	cache := h.home.Last().CacheDir()
	if h.identity.Current().Mandate() != identity.Proxies {
		return []string{filepath.Join(cache, "proc")}
	}
	caches, _ := os.ReadDir(filepath.Dir(cache)) // there is none before the first start
	var dirs []string
	for _, entry := range caches {
		dirs = append(dirs, filepath.Join(filepath.Dir(cache), entry.Name(), "proc"))
	}
	return dirs
}

func (h *host) describeSkew() string {
	return "this host's clock is " + timespan.Skew(h.view.Clock.Skew())
}

// wrongClock reports a skew that is worth an operator's attention.
func (h *host) wrongClock() error {
	if h.view.Clock.Skew() == 0 {
		return nil
	}
	return fault.Clock.New(uplink.ClockHint, "%s; jobs run all the same", h.describeSkew())
}

// misdirected reports why the minion's files do not lead it to the shim.
func (h *host) misdirected(ctx context.Context) error {
	r, err := redirect.New(h.Dir, h.settings, h.home, h.name.ID)
	if err == nil {
		err = r.Check(ctx)
	}
	return fault.MinionConfig.Wrap(fault.WithHint(err, "mend that file, and restart the minion"))
}
