package exchange

import (
	"context"
	"errors"
	"fmt"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// runOpener takes first steps until ctx ends. After a bridge's start each minion's first one has a signature and a key
// agreement, which are dear. So there is an opener for each core, and it does those without the table's lock.
func (s *Server) runOpener(ctx context.Context) {
	for {
		select {
		case c := <-s.opening:
			progress, err := s.begin(c)
			s.settle(c, progress, err)
		case <-ctx.Done():
			return
		}
	}
}

// begin verifies a request's head, and takes its first step.
func (s *Server) begin(c call) (*message.Progress, error) {
	isOpen, refusal := s.preview(c)
	if isOpen {
		return s.resume(c)
	}
	if refusal != nil {
		return refusal, nil
	}
	keys := s.Keyring.Current()
	if keys == nil || c.step.Epoch > keys.Manifest.Value.Epoch.Fleet {
		return busy("it does not have the fleet's key yet"), nil
	}
	box, ok := keys.Boxes[c.step.Epoch]
	if !ok {
		return nil, errors.New("the request is sealed to a key that is retired")
	}
	secret, head, err := s.openHead(c, box)
	if err != nil && c.isInSession() {
		hinted := fault.WithHint(err, "a few follow a restart or a new key; if it lasts, a gateway or NATS is being tampered with")
		s.Tally.Note("session refused", hinted, "minion", c.minion)
		return gone("its session has ended"), nil
	}
	if err != nil {
		return nil, fmt.Errorf("the request is %w", err)
	}
	if head.Fleet != s.Self.Fleet || head.Minion != c.minion || head.Bridge != s.Self.ID {
		return nil, errors.New("the request was made for another minion or bridge")
	}
	if head.Boot != s.Boot {
		return gone("the bridge has restarted"), nil
	}
	return s.admit(c, secret, head)
}

// openHead takes a head that is signed, or sealed in a session.
func (s *Server) openHead(c call, fleetBox seal.Box) (message.Exchange, message.RequestHead, error) {
	if c.isInSession() {
		return s.sessionOf(c, c.step.Box).OpenRequest(c.step.Exchange, c.step.Head)
	}
	return message.OpenRequest(c.step.Exchange, c.step.Head, fleetBox, c.key)
}

func (s *Server) sessionOf(c call, shimBox seal.BoxKey) message.Session {
	return message.SessionOf(s.sessions, message.Holder{Minion: c.minion, Key: c.key, Epoch: c.step.Epoch, Box: shimBox})
}

// preview spares the cost of opening a request that is open already, or for which there is no room.
func (s *Server) preview(c call) (isOpen bool, refusal *message.Progress) {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	from, err := s.peerOf(c)
	switch {
	case err != nil:
		return false, gone(err.Error())
	case from.open[c.step.Exchange] != nil:
		return true, nil
	}
	return false, s.pushBack(from, 0)
}

// peerOf fails if the minion has got another key while the call waited. Going back to the old one would reset its guard
// against replays. The table is locked.
func (s *Server) peerOf(c call) (*peer, error) {
	if !s.Roster.MinionKey(c.minion).Equal(c.key) {
		return nil, errors.New("the minion is not on the roster with that key")
	}
	return s.table.peer(c.minion, c.key), nil
}

// admit adds a verified request to the table, unless it is a replay.
func (s *Server) admit(c call, secret message.Exchange, head message.RequestHead) (*message.Progress, error) {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	from, err := s.peerOf(c)
	if err != nil {
		return nil, err
	}
	if x := from.open[secret.ID]; x != nil { // another opener had a repeat of the step
		return s.step(x, c.step, c.replyTo)
	}
	if refusal := s.pushBack(from, head.Body.Size); refusal != nil {
		return refusal, nil
	}
	floor, seen := from.counters.admit(head.Counter)
	if seen {
		return gone("it has had its answer"), nil
	}
	if floor > 0 {
		s.Tally.Note("old request refused", errors.New("it is a replay, or the minion's clock was set back"), "minion", from.id)
		sealed := secret.SealReply(tooOld(head, floor))
		return &message.Progress{State: message.Data, Head: sealed.Head, Data: sealed.Body}, nil
	}
	// Only a box that the minion has signed is given a session. The one in a step is a gateway's word.
	if len(head.Box) > 0 && !c.isInSession() {
		secret = secret.Granting(s.sessionOf(c, head.Box))
	}
	s.table.add(s.Tasks.Context(), from, secret, head)
	return s.step(from.open[secret.ID], c.step, c.replyTo)
}

// tooOld answers a request of which the bridge cannot tell whether it has had it. A shim sends a stale one again, so a
// gateway that had kept the first reply back could have it run twice.
func tooOld(head message.RequestHead, floor uint64) message.Reply {
	if head.Hold {
		return message.Reply{Status: message.Unsure, Floor: floor, Reason: "later requests have overtaken it; see whether it has run, and try again"}
	}
	return message.Reply{Status: message.Stale, Floor: floor}
}

func (s *Server) pushBack(from *peer, size int) *message.Progress {
	err := s.table.room(from, size)
	if err == nil {
		return nil
	}
	s.Tally.Note("request pushed back", err, "minion", from.id)
	return busy(err.Error())
}
