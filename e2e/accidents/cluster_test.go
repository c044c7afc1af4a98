//go:build linux

package accidents

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

// monitor returns a page of a node's monitoring port.
func monitor[T any](s *site, node lab.Node, page string) (v T) {
	s.Check(json.Unmarshal([]byte(s.Fetch(strings.TrimSuffix(node.Health, "healthz")+page)), &v))
	return v
}

// ageCertificate gives a node one that is near its end.
func ageCertificate(s *site, node lab.Node) {
	cred, err := identity.Load(node.Dir)
	s.Check(err)
	signer := record.Signer{Cert: cred.Chain[1]}
	signer.Key, err = identity.ReadKey(filepath.Join(s.CADir, "ca", "signer.pem"))
	s.Check(err)
	leaf := testca.Leaf(cred.Name, time.Now().Add(-time.Hour), 90*time.Minute)
	cred.Chain[0] = testca.Certify(s.t, signer, leaf, &cred.Key.PublicKey)
	s.Check(cred.Save(node.Dir))
}

func TestAClusterLooksAfterItself(t *testing.T) {
	s := &site{Lab: labtest.NewWithStandIns(t), t: t}
	s.Admin("ca", "init", "--url", s.URL)
	nodes := s.StartCluster()
	s.StartCA("--nats-url", lab.URLs(nodes, 0))
	s.Proxy(s.URL, s.AddGateway("--plain-http", "--nats-url", lab.URLs(nodes, 1)))
	master, web1 := s.AddMaster("--nats-url", lab.URLs(nodes, 1)), s.AddMinions("web1")[0]
	master.AwaitPing(web1)

	labtest.Step(t, s.Lab, "a node renews its certificate", func() {
		ageCertificate(s, nodes[0])
		s.Until("it serves a new one", func() error {
			isRenewed := strings.Contains(nodes[0].Log(), "certificate renewed")
			ends := monitor[server.Varz](s, nodes[0], "varz").TLSCertNotAfter
			cred, err := identity.Load(nodes[0].Dir)
			s.Check(err)
			return lab.Unless(isRenewed && ends.Equal(cred.Chain[0].NotAfter) && time.Until(ends) > 300*24*time.Hour, "it ends at %s", ends)
		})
	})
	labtest.Step(t, s.Lab, "a gateway and a bridge come back to their near node", func() {
		isAt := func(node lab.Node) error {
			clients := monitor[server.Connz](s, node, "connz").Conns
			has := func(name string) bool {
				return slices.ContainsFunc(clients, func(c *server.ConnInfo) bool { return c.Name == name && c.NumSubs > 4 })
			}
			return lab.Unless(has(`gateway "gw1"`) && has(`bridge "master1"`), "no")
		}
		nodes[1].Kill()
		master.AwaitPing(web1) // so both have failed over
		nodes[1].Start()
		s.Until("they are back", func() error { return isAt(nodes[1]) })
		master.AwaitPing(web1)
	})
	labtest.Step(t, s.Lab, "a dead node is replaced", func() {
		nodes[2].Kill()
		s.Check(os.RemoveAll(nodes[2].Dir))
		heir := s.NewNode("nats4", s.Addr())
		heir.Start()
		s.AwaitStatus(heir.Health, http.StatusOK)
		for _, command := range s.manual("A NATS node is lost") {
			args := strings.Fields(strings.ReplaceAll(strings.Join(command[1:], " "), "n3", "nats3"))
			if args[0] == "nats" {
				s.Run(slices.Concat([]string{s.Saltgate}, args, []string{"--dir", nodes[0].Dir, "--nats-url", nodes[0].URL})...)
			} else {
				s.Admin(args...)
			}
		}
		s.Until("the new node has every stream", func() error {
			streams := monitor[server.JSInfo](s, heir, "jsz").Streams
			const shared, ofTheFleet = 4, 8
			return lab.Unless(streams == shared+ofTheFleet && lab.Get(heir.Health) == http.StatusOK, "it has %d", streams)
		})
		nodes[1].Kill() // the new one is now needed for a majority
		master.AwaitPing(web1)
	})
}
