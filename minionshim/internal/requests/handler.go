// Package requests decides what becomes of each request of the minion. Returns and events go to the outbox, changes of
// grains and mine to the facts, and the rest to a master.
//
// The local server calls a Handler, in the goroutine of each connection. The outbox calls a Sender.
package requests

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/ahead"
	"github.com/saltgate/saltgate/minionshim/internal/facts"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/route"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// maxOpen leaves a bridge room for the exchanges that the shim has abandoned.
const maxOpen = message.MaxExchanges / 2

// Config is what a Handler needs.
type Config struct {
	Self      identity.Source
	Home      *minionconf.Home
	Router    *route.Router
	View      *uplink.View
	Client    *uplink.Client
	Journal   *journal.Journal
	Outbox    *outbox.Outbox
	Facts     *facts.Store
	Ahead     *ahead.Shared
	SawGrains func(salt.Value)
	// OutageSince is when the minion was shown that it has no master, or zero.
	OutageSince func() time.Time
	Tally       *tally.Tally
}

// Handler is safe for concurrent use.
type Handler struct {
	Config
	open      chan struct{} // bounds the requests that are with a bridge
	answered  atomic.Bool
	lastEvent atomic.Pointer[time.Time] // when the outbox last took one
	starts    sync.Map                  // by the tag of a start event, the outage in which it last came
}

// NewHandler returns one that is ready for use.
func NewHandler(config Config) *Handler {
	h := &Handler{Config: config, open: make(chan struct{}, maxOpen)}
	h.lastEvent.Store(&time.Time{})
	return h
}

// WasAnswered reports whether a master has ever answered the minion.
func (h *Handler) WasAnswered() bool { return h.answered.Load() }

// mineWait lets a mine.get that follows a mine.send see it, when a master is near.
const mineWait = 3 * time.Second

// What the Salt user sees of a request that has failed for good. The shim's log has more.
const (
	failureMasterGone local.Failure = "Saltgate: the job's master left."
	failureUpload     local.Failure = "Saltgate: upload was interrupted"
	failureWhose      local.Failure = "Saltgate: two masters' jobs run."
	failureTooLarge   local.Failure = "Saltgate: the limit is 128 MiB."
	failureTooDeep    local.Failure = "Saltgate: nesting limit is 512."
	failureLargeMine  local.Failure = "Saltgate: mine limit is 32 MiB."
	failureRefused    local.Failure = "Saltgate refused; see shim's log"
)

// runsSomething lists the commands that are never sent again unless they surely were not taken.
var runsSomething = []string{"_file_recv", "minion_pub", "minion_publish", "minion_runner", "revoke_auth"}

var taken = local.Answer{Value: salt.Bool(true)}

// connection is what is kept for one connection of the minion's.
type connection struct {
	*route.Caller
	reader *ahead.Reader
}

// ForConnection returns what serves the requests of one connection.
func (h *Handler) ForConnection(conn net.Conn) local.Handler {
	caller := connection{h.Router.NewCaller(conn), h.Ahead.NewReader()}
	return func(ctx context.Context, request salt.Request) (local.Answer, error) {
		return h.handle(ctx, caller, request)
	}
}

// handle serves one request of the minion.
func (h *Handler) handle(ctx context.Context, caller connection, request salt.Request) (local.Answer, error) {
	load := request.Load.Without("sig") // made with a key that no master has
	if request.TooDeep && request.Cmd() != "_return" {
		return local.Answer{}, failureTooDeep
	}
	switch request.Cmd() {
	case "_return":
		return taken, h.storeReturn(withinLimits(load, request.TooDeep))
	case "_syndic_return":
		return taken, h.storeForwarded(load)
	case "_minion_event":
		return taken, h.storeEvents(caller.Caller, load)
	case "_register_resources":
		h.registerResources(load)
		return taken, nil
	case "_mine", "_mine_delete", "_mine_flush":
		return taken, h.changeMine(ctx, caller.Caller, load)
	case "_pillar":
		return h.askPillar(ctx, caller, load)
	}
	return h.forward(ctx, caller, load)
}

// withinLimits puts an error in the place of a result that cannot reach a master.
func withinLimits(load salt.Map, tooDeep bool) salt.Map {
	var why string
	switch {
	case tooDeep:
		why = fmt.Sprintf("it is nested more than %d deep", pack.MaxDepth)
	case len(load.Get("return")) > message.MaxSize-1<<20:
		why = fmt.Sprintf("a return must be below %d MiB", message.MaxSize>>20)
	default:
		return load
	}
	load = load.Without("out").With("return", salt.Str("ERROR: the job ran, but Saltgate cannot carry its result: "+why))
	return load.With("success", salt.Bool(false)).With("retcode", salt.Int(1))
}

// idOf returns whose request load is. Only a deltaproxy has more ids than one, and the bridge checks them.
func idOf(self *identity.Credential, load salt.Map) string {
	id := load.Get("id").Text()
	if self.Mandate() == identity.Proxies && identity.CheckID(id) == nil {
		return id
	}
	return self.Name.ID
}

func (h *Handler) changeMine(ctx context.Context, caller *route.Caller, load salt.Map) error {
	key := facts.Key{ID: idOf(h.Self(), load), Topic: message.Mine}
	bridge, _ := caller.Master(load)
	err := h.Facts.ChangeMine(key.ID, load, bridge)
	if errors.Is(err, facts.ErrTooLarge) {
		err = errors.Join(err, h.Facts.ChangeMine(key.ID, tooLargeForTheMine(load), bridge))
		return fmt.Errorf("%w: %w", failureLargeMine, err)
	}
	if err == nil && h.View.HasReadyMaster() {
		ctx, cancel := context.WithTimeout(ctx, mineWait)
		defer cancel()
		h.Facts.AwaitSent(ctx, key) // it is stored either way
	}
	return err
}

// tooLargeForTheMine puts an error in the place of each value. Salt's mine.send does not wait for an answer, so only
// mine.get can tell the user, and it must not give the old value as if it were the new one.
func tooLargeForTheMine(load salt.Map) salt.Map {
	why := salt.Str(fmt.Sprintf("ERROR: Saltgate cannot carry this value: a minion's mine must be below %d MiB", message.MaxFacts>>20))
	var data salt.Map
	for function := range load.Get("data").Pairs() {
		data = data.With(function.Text(), why)
	}
	return load.With("data", data.Pack())
}

// registerResources keeps the list, which replaces the one before.
func (h *Handler) registerResources(load salt.Map) {
	if h.Self().Mandate() == identity.Resources {
		h.Facts.SetResources(h.Self().Name.ID, load)
		return
	}
	for range load.Get("resources").Pairs() {
		const hint = "join again with an empty --dir, and a token of `saltgate ca token --mandate resources --replace`"
		h.Tally.Note("resources not registered", fault.New(hint, "the minion manages resources, and its certificate is that of an ordinary one"))
		break
	}
}

func (h *Handler) askPillar(ctx context.Context, caller connection, load salt.Map) (local.Answer, error) {
	id := idOf(h.Self(), load)
	h.SawGrains(load.Get("grains"))
	h.Facts.ChangeGrains(id, load)
	answer, err := h.forward(ctx, caller, load)
	if errors.Is(err, failureTooLarge) { // Salt shows this as it does any pillar that fails to render
		why := fmt.Sprintf("Saltgate cannot carry this pillar: it is above the limit of %d MiB", message.MaxSize>>20)
		return local.Answer{Value: salt.Map{{Key: "_errors", Value: salt.List(salt.Str(why))}}.Pack()}, nil
	}
	if err == nil && id == h.Self().Name.ID && h.Self().Mandate() == identity.Proxies {
		for _, proxy := range salt.ProxyIDs(answer.Value) {
			h.Tally.NoteError(ctx, "cannot point a deltaproxy's id at the shim", h.shareDropIn(proxy))
		}
	}
	return answer, err
}

func (h *Handler) shareDropIn(id string) error {
	if err := identity.CheckID(id); err != nil {
		return err
	}
	return h.Home.ShareDropIn(id)
}

// forward puts a request to the master that it belongs to.
func (h *Handler) forward(ctx context.Context, caller connection, load salt.Map) (local.Answer, error) {
	select {
	case h.open <- struct{}{}:
		defer func() { <-h.open }()
	case <-ctx.Done():
		return local.Answer{}, errors.New("the minion has too many requests under way")
	}
	way, err := caller.Route(load)
	if err != nil {
		return local.Answer{}, withFailure(err)
	}
	once := slices.Contains(runsSomething, load.Get("cmd").Text())
	if once {
		defer h.Ahead.Outdate() // it may have changed the master's files
	}
	reply, err := caller.reader.Ask(ctx, way, load, func() (message.Reply, error) {
		return h.Client.Ask(ctx, way, uplink.Request{Kind: message.KindSalt, Body: load.Pack(), Once: once})
	})
	switch {
	case reply.TooLarge:
		return local.Answer{}, fmt.Errorf("%w: %w", failureTooLarge, err)
	case err != nil && load.Get("cmd").Text() == "_file_recv": // a part that Salt sent again could be written twice
		caller.EndUpload()
		return local.Answer{}, fmt.Errorf("%w: %w", failureUpload, err)
	case err != nil:
		return local.Answer{}, withFailure(err)
	}
	h.answered.Store(true)
	return local.Answer{Value: reply.Body, Clear: reply.Status == message.Declined}, nil
}

// withFailure marks an error that waiting would not mend.
func withFailure(err error) error {
	for cause, failure := range map[error]local.Failure{
		route.ErrMasterGone: failureMasterGone,
		route.ErrUploadLost: failureUpload,
		route.ErrWhose:      failureWhose,
		uplink.ErrRefused:   failureRefused,
	} {
		if errors.Is(err, cause) {
			return fmt.Errorf("%w: %w", failure, err)
		}
	}
	return err
}
