package natsd_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

func TestStockRefusesWhatItCannotWrite(t *testing.T) {
	for why, node := range map[string]natsd.Stock{
		"routes with no secret":    {Routes: []string{"n1:6222"}},
		"a line break":             {Name: "a\nb"},
		"a line break in a secret": {Routes: []string{"n1:6222"}, RouteSecret: "a\nb"},
	} {
		node.Accounts = accounts
		if err := node.Write(io.Discard); err == nil {
			t.Errorf("%s was written", why)
		}
	}
}

func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer l.Close()
		addresses = append(addresses, l.Addr().String())
	}
	return addresses
}

func startCluster(t *testing.T, ca *testca.CA) (nodes []*server.Server) {
	routes := freeAddresses(t, 3)
	for i, route := range routes {
		nodes = append(nodes, startStock(t, ca, natsd.Stock{
			Name: fmt.Sprint("node", i), ClusterListen: route, Routes: routes, RouteSecret: `b64/+= @"%#`,
		}))
	}
	eventually(t, func() error {
		if !slices.ContainsFunc(nodes, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == len(nodes) }) {
			return errors.New("the cluster has not formed")
		}
		return nil
	})
	return nodes
}

func TestAClusterKeepsThreeCopiesAndOutlivesANode(t *testing.T) {
	t.Parallel()
	ca := testca.New(t)
	nodes := startCluster(t, ca)
	c := connect(t, ca.Issue(t, caName), nodes[0].Addr(), nodes[1].Addr(), nodes[2].Addr())
	eventually(t, func() error { return c.CreateStreams(t.Context(), 0) })
	const subject = "sg.ca.token"
	check(t, c.Replace(t.Context(), subject, 0, []byte("first")))
	if err := c.Replace(t.Context(), subject, 0, []byte("second")); !errors.Is(err, bus.ErrConflict) {
		t.Errorf("a second creation gave %v", err)
	}
	eventually(t, func() error {
		for _, node := range nodes {
			if info, err := node.Jsz(nil); err != nil || info.Messages != 1 || !info.Config.SyncAlways {
				return errors.Join(fmt.Errorf("%s has no copy on disk", node.Name()), err)
			}
		}
		return nil
	})

	leader := slices.IndexFunc(nodes, func(s *server.Server) bool {
		return s.JetStreamIsStreamLeader(accounts.Main(), string(bus.PrivateStream))
	})
	nodes[max(leader, 0)].Shutdown()
	last, err := c.Last(t.Context(), bus.PrivateStream, subject)
	check(t, err)
	check(t, c.Replace(t.Context(), subject, last.Seq, append(last.Data, ", then third"...)))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c.Tail(ctx, bus.Reader{Stream: bus.PrivateStream, Filter: subject, Each: func(m bus.Stored) {
		last = m
		if string(m.Data) != "first" {
			cancel()
		}
	}})
	if string(last.Data) != "first, then third" {
		t.Errorf("the survivors hold %q", last.Data)
	}
}
