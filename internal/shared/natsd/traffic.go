package natsd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// closedClients is how many closed connections a server still lists, so that a brief one is counted too.
	closedClients = 256
	// maxSubscriptions is of one connection. The status page needs two for each fleet.
	maxSubscriptions = 20_000
	// answerTime is how long the nodes of a cluster have to list their connections.
	answerTime = 500 * time.Millisecond
)

// Traffic is all that one connection of a bridge has sent.
type Traffic struct {
	Connection    string // which no other has
	Fleet         string
	Age           time.Duration
	IsOpen        bool
	Subscriptions uint32
	Weight        uint64
}

func trafficOf(list *server.Connz, c *server.ConnInfo, fleet string) Traffic {
	return Traffic{fmt.Sprint(list.ID, " ", c.Cid), fleet, list.Now.Sub(c.Start), c.Stop == nil, c.NumSubs, bus.Weight(c.InMsgs, c.InBytes)}
}

func allConnections() server.ConnzOptions {
	return server.ConnzOptions{State: server.ConnAll, Limit: 1 << 16}
}

// Traffic lists the bridges' connections. It goes by who has logged in, as a client can give itself any name.
func (s *Server) Traffic(context.Context) (all []Traffic, err error) {
	list, err := s.current.Load().Connz(new(allConnections()))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	listed, newest := map[uint64]bool{}, uint64(0)
	for _, c := range list.Conns {
		listed[c.Cid], newest = true, max(newest, c.Cid)
		if fleet := s.fleets[c.Cid]; fleet != "" && fleet != identity.NoFleet {
			all = append(all, trafficOf(list, c, fleet))
		}
	}
	for id := range s.fleets {
		if !listed[id] && id < newest {
			delete(s.fleets, id)
		}
	}
	return all, nil
}

// ClusterMeter asks a cluster's nodes, with the CA's system login.
type ClusterMeter struct{ System *bus.Conn }

// Traffic lists the bridges' connections to the nodes that answer. It goes by the tags that the CA has signed into their logins.
func (m ClusterMeter) Traffic(ctx context.Context) (all []Traffic, err error) {
	options := allConnections()
	options.Username = true
	question, err := json.Marshal(options)
	if err != nil {
		return nil, err
	}
	answers, err := m.System.SubscribeSync(m.System.NewInbox())
	if err != nil {
		return nil, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
	if err := m.System.PublishRequest("$SYS.REQ.SERVER.PING.CONNZ", answers.Subject, question); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	for {
		msg, err := answers.NextMsgWithContext(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return all, nil
		}
		if err != nil {
			return nil, err
		}
		var answer struct{ Data server.Connz }
		if err := json.Unmarshal(msg.Data, &answer); err != nil {
			return nil, err
		}
		all = append(all, taggedTraffic(&answer.Data)...)
	}
}

func taggedTraffic(list *server.Connz) (all []Traffic) {
	for _, c := range list.Conns {
		for _, tag := range c.Tags {
			if fleet, ok := strings.CutPrefix(tag, "fleet:"); ok && fleet != identity.NoFleet {
				all = append(all, trafficOf(list, c, fleet))
			}
		}
	}
	return all
}
