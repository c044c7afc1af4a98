package master

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/salt"
)

var errBusClosed = errors.New("the master closed the connection")

// Listener is told of the master's event bus, from one goroutine.
type Listener struct {
	// Connected is called at each new connection. Events may have been missed, and the master may be a new one.
	Connected func()
	Event     func(salt.Event)
	// During runs in a goroutine of its own, and its context ends with the connection.
	During func(context.Context)
	// Lost is called with the reason whenever there is no connection.
	Lost func(error)
}

// Listen follows the master's event bus until ctx ends.
//
// Salt 3008 drops a listener that is too far behind. No return is lost by that: a batch counts as taken only on the
// master's answer or on its own events, and the key directory is compared again.
func (c *Client) Listen(ctx context.Context, listener Listener, problems *tally.Tally) {
	retry.Every(ctx, 250*time.Millisecond, func() {
		started := c.Config().Started()
		err := c.listenOnce(ctx, listener)
		listener.Lost(fault.New("start salt-master, and run the bridge as root or as its user", "listen to the master's events: %w", err))
		if errors.Is(err, errBusClosed) && c.isStillRunning(ctx, started) {
			dropped := fault.New("no return is lost; give the master's host more CPU", "the master dropped the bridge from its event bus")
			problems.NoteError(ctx, "events were missed", dropped)
		}
	})
}

func (c *Client) listenOnce(ctx context.Context, listener Listener) error {
	conn, err := c.dialBus(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	listener.Connected()
	during := task.NewGroup(ctx)
	defer during.Stop()
	during.Go(listener.During)
	reader := bufio.NewReader(conn)
	for {
		event, err := salt.ReadEvent(reader)
		if err != nil {
			return fmt.Errorf("%w: %w", errBusClosed, err)
		}
		listener.Event(event)
	}
}

// isStillRunning reports whether the master that started at that time still has its event bus.
func (c *Client) isStillRunning(ctx context.Context, started time.Time) bool {
	retry.Sleep(ctx, 100*time.Millisecond) // a master that is stopping closes its socket next
	conn, err := c.dialBus(ctx)
	if err != nil {
		return false
	}
	conn.Close()
	return c.Config().Started().Equal(started)
}

func (c *Client) dialBus(ctx context.Context) (net.Conn, error) {
	conf := c.Config()
	return dialEither(ctx, conf.EventNetwork, conf.EventAddr, conf.OtherEventAddr)
}

func dialEither(ctx context.Context, network, address, other string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil && other != "" {
		return dialer.DialContext(ctx, network, other)
	}
	return conn, err
}

// Event returns one item for Fire.
func Event(tag string, data ...salt.Field) salt.Value {
	return salt.Map{{Key: "tag", Value: salt.Str(tag)}, {Key: "data", Value: salt.Map(data).Pack()}}.Pack()
}

// Fire puts events of the bridge's own on the master's bus.
func (c *Client) Fire(ctx context.Context, events ...salt.Value) error {
	_, err := c.Own(ctx, "_minion_event", salt.Field{Key: "events", Value: salt.List(events...)})
	return err
}
