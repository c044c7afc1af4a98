// Package requests decides what becomes of each request of a minion. Handler.serveSalt is the way of every request for
// the master, from top to bottom.
//
// The exchange server calls Handle, in a goroutine for each request.
package requests

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/saltgate/saltgate/bridge/internal/enrolment"
	"github.com/saltgate/saltgate/bridge/internal/events"
	"github.com/saltgate/saltgate/bridge/internal/exchange"
	"github.com/saltgate/saltgate/bridge/internal/fileserver"
	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/miniondata"
	"github.com/saltgate/saltgate/bridge/internal/returns"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// A request up to maxSmall is opened before its turn, and may share a call to the master with others.
	maxSmall = 64 << 10
	// maxQuestion bounds a question to the file server that may share a call.
	maxQuestion = 2 << 10
)

// needsAllData lists the commands whose answers may depend on other minions' grains and mine.
var needsAllData = []string{"_pillar", "_mine_get", "minion_runner"}

// Config is what a Handler needs.
type Config struct {
	Roster  *fleet.Roster
	Keyring *fleet.Keyring
	Health  *health.Monitor
	KeyDir  *keydir.Dir
	Master  *master.Client
	Turns   *master.Scheduler

	Returns  *returns.Deliverer
	Receipts *returns.Receipts
	Ledger   *returns.Ledger
	Bus      *master.Bus
	Order    *events.Order
	Files    *fileserver.Server
	Data     *miniondata.Copy
	Seeder   *miniondata.Seeder
	Proxies  enrolment.Proxies
	Searcher *enrolment.Searcher

	StartRate float64 // start events a second
	Tasks     *task.Group
	Tally     *tally.Tally
}

// Handler is safe for concurrent use.
type Handler struct {
	Config
	starts     *startPacer
	largeFacts chan struct{} // held by the one that is being opened
}

// NewHandler returns one that is ready for use.
func NewHandler(config Config) *Handler {
	return &Handler{Config: config, starts: newStartPacer(config.StartRate), largeFacts: make(chan struct{}, 1)}
}

// Handle answers one request.
func (h *Handler) Handle(ctx context.Context, r *exchange.Request) message.Reply {
	h.Searcher.Hear(r.Minion)
	if r.Head.Kind == message.KindFiles {
		return h.serveAhead(ctx, r)
	}
	if r.Head.Kind != message.KindSalt {
		return h.serveOwn(ctx, r)
	}
	h.Tally.NoteError(ctx, "key file not kept", h.KeyDir.HeardFrom(r.Minion))

	// Requests that still wait when the master fails go elsewhere at once.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := context.AfterFunc(h.Health.WhileUp(), func() { cancel(errors.New("the master is down")) })
	defer stop()

	turn := h.newTurn(r)
	defer turn.Release()
	reply, err := h.serveSalt(ctx, r, turn)
	if err != nil {
		return replyToError(err, classOf(r))
	}
	return reply
}

// serveSalt takes a request to the master, and returns the answer.
func (h *Handler) serveSalt(ctx context.Context, r *exchange.Request, turn *master.Turn) (message.Reply, error) {
	load, size, err := open(ctx, r, turn)
	if err != nil {
		return message.Reply{}, err
	}
	load, err = h.authorize(r, load)
	if errors.Is(err, guard.ErrUnlisted) && classOf(r) == master.Queries {
		h.Tally.Note("request refused", err, "minion", r.Minion)
		return message.Reply{Status: message.OK, Body: salt.Map{}.Pack()}, nil // as a master answers it
	}
	if err != nil {
		return message.Reply{}, refusal{err}
	}
	cmd := load.Get("cmd").Text()
	if err := h.admit(r, cmd); err != nil {
		return message.Reply{}, err
	}
	if cmd == "_return" || cmd == "_syndic_return" {
		if err := health.CheckRoom(h.Master.Config().CacheDir, size); err != nil {
			return message.Reply{}, master.Untaken(err)
		}
	}
	if cmd != "_return" && cmd != "_syndic_return" && cmd != "_minion_event" {
		return h.forward(ctx, r, load, size, turn)
	}
	var reply message.Reply
	h.Order.Keep(ctx, load, func() (wasTaken bool) {
		reply, err = h.forward(ctx, r, load, size, turn)
		turn.Release()
		return master.WasTaken(err)
	})
	return reply, err
}

// forward takes a request that may go to the master there, by the way that costs it least.
func (h *Handler) forward(ctx context.Context, r *exchange.Request, load salt.Map, size int, turn *master.Turn) (message.Reply, error) {
	id := load.Get("id").Text()
	cmd := load.Get("cmd").Text()
	switch {
	case cmd == "_return":
		ret := returns.Return{Minion: id, Load: load, FromOutbox: r.Head.Outbox != 0, WantsReceipt: r.Head.Receipt}
		receipted, err := h.Returns.Deliver(ctx, ret, turn)
		return message.Reply{Status: message.OK, Body: salt.Nil(), Receipted: receipted}, err
	case classOf(r) == master.Queries && size <= maxQuestion && !turn.IsHeld() && h.Files.CanShare(r.Minion, cmd):
		answer, err := h.Files.Serve(ctx, id, load)
		return message.Reply{Status: message.OK, Body: answer.Value, Packed: answer.Packed}, err
	}

	if cmd == "_mine_get" && !turn.IsHeld() { // the changes that it waits for need turns too
		h.Seeder.CatchUp(ctx)
	}
	if err := turn.Take(ctx); err != nil {
		return message.Reply{}, err
	}
	// The wait may have been long.
	if now, err := h.Roster.ActingID(r.Minion, id); err != nil || now != id {
		return message.Reply{}, refusal{fmt.Errorf("%.80q is no longer one of its ids", id)}
	}
	if err := h.admit(r, cmd); err != nil {
		return message.Reply{}, err
	}
	if cmd == "_minion_event" && load.Get("tag").Text() == "salt/minion/"+id+"/start" {
		h.announceSignIn(ctx, id)
	}
	// Once begun, a call runs to its end, so that the turns show the master's true load.
	answer, err := h.Master.Request(h.Tasks.Context(), id, load)
	turn.Release()
	if cmd == "_pillar" && err == nil {
		h.Seeder.PillarServed(h.Tasks.Context(), id, load, answer)
		h.Proxies.PillarServed(ctx, id, load, answer)
	}
	return message.Reply{Status: message.OK, Body: answer}, err
}

// announceSignIn fires the salt/auth that reactors expect of a minion's start. The minion has signed in to its shim.
func (h *Handler) announceSignIn(ctx context.Context, id string) {
	if !h.Bus.Features().TakesCopies || !h.Master.Config().Options.Bool("auth_events", true) {
		return
	}
	_, err := h.Bus.Fire(ctx, events.SignIn(id, h.KeyDir.PublicKey(), h.Bus.Stamp()))
	h.Tally.NoteError(ctx, "salt/auth not fired", err, "minion", id)
}

func classOf(r *exchange.Request) master.Class {
	if r.Head.Outbox != 0 {
		return master.Reports
	}
	return master.Queries
}

func (h *Handler) newTurn(r *exchange.Request) *master.Turn {
	return master.NewTurn(func(ctx context.Context) (func(), error) {
		if r.Head.Start {
			return h.starts.turn(ctx, h.Turns)
		}
		return h.Turns.Turn(ctx, classOf(r), r.Minion)
	})
}

// open returns the request's load and its size. A large one waits for its turn first, which bounds the memory.
func open(ctx context.Context, r *exchange.Request, turn *master.Turn) (salt.Map, int, error) {
	var body []byte
	err := message.ErrTooLarge
	if r.Head.Body.Size <= maxSmall && !r.Head.Start {
		body, err = r.Body(maxSmall)
	}
	if errors.Is(err, message.ErrTooLarge) {
		if err := turn.Take(ctx); err != nil {
			return nil, 0, err
		}
		body, err = r.Body(message.MaxSize)
	}
	if errors.Is(err, message.ErrTooLarge) {
		return nil, 0, refusal{err}
	}
	if err != nil {
		return nil, 0, master.Untaken(err)
	}
	load, err := salt.ParseMap(body)
	if err != nil {
		return nil, 0, refusal{err}
	}
	return load, len(body), nil
}

// authorize returns the load as this minion may say it, with the id that it goes under.
func (h *Handler) authorize(r *exchange.Request, load salt.Map) (salt.Map, error) {
	id, err := h.Roster.ActingID(r.Minion, load.Get("id").Text())
	if err != nil {
		return nil, err
	}
	dropped := func(why error) { h.Tally.Note("event dropped", why, "minion", id) }
	return guard.Check(id, h.Roster.Minion(id).Mandate, load, dropped)
}

// admit returns an Untaken error if this bridge cannot serve the request now. A bridge that is up but not ready still
// takes returns, events and the requests of its own master's jobs, and finishes an upload or a peer's job.
func (h *Handler) admit(r *exchange.Request, cmd string) error {
	state := h.Health.State()
	isNewWork := classOf(r) == master.Queries && !r.Head.Pinned && cmd != "_file_recv" && cmd != "pub_ret"
	switch {
	case !state.Up, state.Why != nil && isNewWork:
		return master.Untaken(state.Why)
	case slices.Contains(needsAllData, cmd) && !h.Seeder.IsWhole():
		return master.Untaken(health.ErrSeeding)
	}
	return nil
}
