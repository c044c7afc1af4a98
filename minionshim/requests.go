package minionshim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/facts"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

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

func (s *shim) newHandler(conn net.Conn) local.Handler {
	caller := s.router.NewCaller(conn)
	return func(ctx context.Context, request salt.Request) (local.Answer, error) {
		return s.handle(ctx, caller, request)
	}
}

// handle serves one request of the minion.
func (s *shim) handle(ctx context.Context, caller *route.Caller, request salt.Request) (local.Answer, error) {
	load := request.Load.Without("sig") // made with a key that no master has
	if request.TooDeep && request.Cmd() != "_return" {
		return local.Answer{}, failureTooDeep
	}
	switch request.Cmd() {
	case "_return":
		return taken, s.storeReturn(carriable(load, request.TooDeep))
	case "_syndic_return":
		return taken, s.storeForwarded(load)
	case "_minion_event":
		return taken, s.storeEvents(caller, load)
	case "_register_resources":
		return taken, s.registerResources(load)
	case "_mine", "_mine_delete", "_mine_flush":
		return taken, s.changeMine(ctx, caller, load)
	case "_pillar":
		return s.askPillar(ctx, caller, load)
	}
	return s.forward(ctx, caller, load)
}

// carriable puts an error in the place of a result that cannot reach a master.
func carriable(load salt.Map, tooDeep bool) salt.Map {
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
func (s *shim) idOf(load salt.Map) string {
	id := load.Get("id").Text()
	if s.identity.Current().Mandate() == identity.Proxies && identity.CheckID(id) == nil {
		return id
	}
	return s.name.ID
}

func (s *shim) changeMine(ctx context.Context, caller *route.Caller, load salt.Map) error {
	key := facts.Key{ID: s.idOf(load), Topic: message.Mine}
	bridge, _ := caller.Master(load)
	err := s.facts.ChangeMine(key.ID, load, bridge)
	if errors.Is(err, facts.ErrTooLarge) {
		return fmt.Errorf("%w: %w", failureLargeMine, err)
	}
	if _, reachable := s.view.Pick(); err == nil && reachable {
		ctx, cancel := context.WithTimeout(ctx, mineWait)
		defer cancel()
		s.facts.AwaitSent(ctx, key) // it is stored either way
	}
	return err
}

// registerResources keeps the list, which replaces the one before.
func (s *shim) registerResources(load salt.Map) error {
	if s.identity.Current().Mandate() == identity.Resources {
		return s.facts.SetResources(s.name.ID, load)
	}
	for range load.Get("resources").Pairs() {
		s.tally.Note("resources not registered", fault.New("join again with an empty --dir, and a token of `saltgate ca token --mandate resources --replace`",
			"the minion manages resources, and its certificate is that of an ordinary one"))
		break
	}
	return nil
}

func (s *shim) askPillar(ctx context.Context, caller *route.Caller, load salt.Map) (local.Answer, error) {
	id := s.idOf(load)
	s.learnVersion(load.Get("grains"))
	s.note(ctx, "cannot store the grains", s.facts.ChangeGrains(id, load))
	answer, err := s.forward(ctx, caller, load)
	if errors.Is(err, failureTooLarge) { // Salt shows this as it does any pillar that fails to render
		why := fmt.Sprintf("Saltgate cannot carry this pillar: it is above the limit of %d MiB", message.MaxSize>>20)
		return local.Answer{Value: salt.Map{{Key: "_errors", Value: salt.List(salt.Str(why))}}.Pack()}, nil
	}
	if err == nil && id == s.name.ID && s.identity.Current().Mandate() == identity.Proxies {
		for _, proxy := range salt.ProxyIDs(answer.Value) {
			s.note(ctx, "cannot point a deltaproxy's id at the shim", s.shareDropIn(proxy))
		}
	}
	return answer, err
}

func (s *shim) shareDropIn(id string) error {
	if err := identity.CheckID(id); err != nil {
		return err
	}
	return s.home.ShareDropIn(id)
}

// forward puts a request to the master that it belongs to.
func (s *shim) forward(ctx context.Context, caller *route.Caller, load salt.Map) (local.Answer, error) {
	select {
	case s.exchanges <- struct{}{}:
		defer func() { <-s.exchanges }()
	case <-ctx.Done():
		return local.Answer{}, errors.New("the minion has too many requests under way")
	}
	way, err := caller.Route(load)
	if err != nil {
		return local.Answer{}, withFailure(err)
	}
	once := slices.Contains(runsSomething, load.Get("cmd").Text())
	reply, err := s.ask(ctx, way, request{kind: message.KindSalt, body: load.Pack(), once: once})
	switch {
	case reply.TooLarge:
		return local.Answer{}, fmt.Errorf("%w: %w", failureTooLarge, err)
	case err != nil && load.Get("cmd").Text() == "_file_recv": // a part that Salt sent again could be written twice
		caller.EndUpload()
		return local.Answer{}, fmt.Errorf("%w: %w", failureUpload, err)
	case err != nil:
		return local.Answer{}, withFailure(err)
	}
	s.answered.Store(true)
	return local.Answer{Value: reply.Body, Clear: reply.Status == message.Declined}, nil
}

// withFailure marks an error that waiting would not mend.
func withFailure(err error) error {
	for cause, failure := range map[error]local.Failure{
		route.ErrMasterGone: failureMasterGone,
		route.ErrUploadLost: failureUpload,
		route.ErrWhose:      failureWhose,
		errRefused:          failureRefused,
	} {
		if errors.Is(err, cause) {
			return fmt.Errorf("%w: %w", failure, err)
		}
	}
	return err
}

func (s *shim) learnVersion(grains salt.Value) {
	for key, value := range grains.Pairs() {
		if key.Text() != "saltversion" {
			continue
		}
		version := fmt.Sprintf("%.64s", value.Text())
		if old, l := s.saltVersion.Swap(&version), s.view.currentLink(); l != nil && (old == nil || *old != version) {
			l.greet.Store(true)
			l.wake()
		}
	}
}
