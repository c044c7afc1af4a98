package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// probeEvery is how often a part that is on another node tries its nearest. Two good tries in a row bring it back.
const probeEvery = 5 * time.Second

// StayNear brings the connection back to the first of its URLs after a failover, until ctx ends.
// It tells reached of each URL that it finds the connection on.
func (c *Conn) StayNear(ctx context.Context, reached func(url string)) {
	nearest := c.urls[0]
	wasGood := false
	retry.Every(ctx, probeEvery, func() {
		current := c.ConnectedUrl()
		reached(current)
		if current == "" || current == nearest {
			wasGood = false
			return
		}
		url, server, isGood := c.probe(ctx, nearest)
		switch {
		case isGood && server == c.ConnectedServerId(): // under another spelling
			nearest = current
		case isGood && wasGood:
			nearest = url
			c.log.Info("going back to the nearest NATS node")
			_ = errors.Join(c.SetServerPool(c.urls), c.ForceReconnect()) // or the next probe tries again
		}
		wasGood = isGood
	})
}

// probe reports whether the node at address takes a login and is part of a working cluster.
func (c *Conn) probe(ctx context.Context, address string) (url, server string, isGood bool) {
	conn, err := nats.Connect(address, append(loginOptions(c.self), nats.NoReconnect())...)
	if err != nil {
		return "", "", false
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return "", "", false
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// A bridge may ask only for its fleet's readers. It takes a working cluster to describe one, or to say that there is none.
	_, err = js.Consumer(ctx, string(RosterStream), rosterReaders(c.self().Name.Fleet)[0])
	return conn.ConnectedUrl(), conn.ConnectedServerId(), err == nil || errors.Is(err, jetstream.ErrConsumerNotFound)
}
