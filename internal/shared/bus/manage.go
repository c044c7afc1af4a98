package bus

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// ForgetMinion erases what the streams hold of a minion's connections, grains and mine.
func (c *Conn) ForgetMinion(ctx context.Context, fleet, id string) error {
	own := record.Token(id) + ".*"
	return errors.Join(
		c.purge(ctx, PresenceStream.Of(fleet), PresenceStream.Subject(fleet, own)),
		c.purge(ctx, FactsStream.Of(fleet), FactsStream.Subject(fleet, own)),
	)
}

// EraseFleet deletes a fleet's own streams.
func (c *Conn) EraseFleet(ctx context.Context, fleet string) (err error) {
	for _, s := range fleetStreams() {
		err = errors.Join(err, c.deleteStream(ctx, s.Of(fleet)))
	}
	return err
}

func (c *Conn) deleteStream(ctx context.Context, name Stream) error {
	return unlessMissing(c.js.DeleteStream(ctx, string(name)))
}

func unlessMissing(err error) error {
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

func (c *Conn) purge(ctx context.Context, stream Stream, filter string) error {
	return unlessMissing(c.manage(ctx, "STREAM.PURGE."+string(stream), map[string]string{"filter": filter}))
}

// RemoveNode takes a dead node out of the cluster, so that another can hold its copies. It needs a node's login.
func (c *Conn) RemoveNode(ctx context.Context, name string) error {
	err := c.manage(ctx, "SERVER.REMOVE", map[string]string{"peer": name})
	return fault.WithHint(err, "check the node's name, and that most nodes run with a file from this release's `saltgate ca nats-config`")
}

// manage makes a request of JetStream that has no answer but its outcome.
func (c *Conn) manage(ctx context.Context, operation string, fields map[string]string) error {
	request, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return persist(ctx, func(ctx context.Context) error {
		msg, err := c.RequestWithContext(ctx, "$JS.API."+operation, request)
		if err != nil {
			return err
		}
		var answer struct {
			Error *jetstream.APIError `json:"error"`
		}
		if err := json.Unmarshal(msg.Data, &answer); err != nil || answer.Error == nil {
			return err
		}
		return answer.Error
	})
}
