package admin

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// Remote is an admin's own Watch, outside the CA. It has its own connection and roster.
type Remote struct {
	*Watch
	self      *enrol.Keeper
	hasRoster atomic.Bool
	tasks     *task.Group
}

func newRemote(ctx context.Context, self *enrol.Keeper) *Remote {
	r := &Remote{self: self, tasks: task.NewGroup(ctx)}
	members := roster.New(self.Current().Trust)
	r.Watch = NewWatch(Source{Roster: members, HasRoster: r.hasRoster.Load, CallCA: r.callCA})
	members.OnMember = r.TakeMember
	return r
}

func (r *Remote) callCA(ctx context.Context) error {
	_, err := caapi.Time.Call(ctx, r.self.Client(), caapi.None{})
	return err
}

// Follow returns at once, and keeps trying to reach NATS until Close.
func Follow(ctx context.Context, urls []string, self *enrol.Keeper) *Remote {
	r := newRemote(ctx, self)
	r.tasks.Go(func(ctx context.Context) {
		waiting := task.NewGroup(ctx)
		waiting.Go(r.sayWhyBlind)
		conn, err := bus.Connect(ctx, urls, self.Current, self.Log)
		waiting.Stop()
		if err == nil {
			err = r.follow(ctx, conn)
		}
		if ctx.Err() == nil {
			self.Log.Error("cannot watch NATS", fault.Attr(err))
		}
	})
	return r
}

func (r *Remote) sayWhyBlind(ctx context.Context) {
	for retry.Sleep(ctx, time.Second) {
		r.confirm(ctx)
	}
}

// Open returns once it has read the roster, or says why it cannot.
func Open(ctx context.Context, urls []string, self *enrol.Keeper) (*Remote, error) {
	dial, cancel := context.WithTimeout(ctx, natsPatience)
	defer cancel()
	conn, err := bus.Connect(dial, urls, self.Current, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	r := newRemote(ctx, self)
	if err := conn.Scan(ctx, r.feed.roster.Reader(bus.Any, tally.New(self.Log), nil)); err != nil {
		conn.Close()
		return nil, err
	}
	r.tasks.Go(func(ctx context.Context) { _ = r.follow(ctx, conn) }) // Await says so if it has failed
	return r, nil
}

func (r *Remote) follow(ctx context.Context, conn *bus.Conn) error {
	defer conn.Close()
	r.self.ReachedNATS(conn.ConnectedUrl())
	reading := task.NewGroup(ctx)
	defer reading.Stop()
	reading.Go(func(ctx context.Context) {
		conn.Tail(ctx, r.feed.roster.Reader(bus.Any, tally.New(r.self.Log), r.hasRoster.Store))
	})
	return r.Run(ctx, conn)
}

// Close returns once it has ended.
func (r *Remote) Close() { r.tasks.Stop() }
