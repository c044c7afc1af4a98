package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// The fixture's server kept its streams as a node of a cluster did.
func TestAClustersStreamsOpenWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, r revived) {
		const streams = "jetstream/$G/streams"
		stored := filepath.Join(r.CADir, "nats")
		r.Check(os.Rename(filepath.Join(stored, streams, "SG_AUDIT"), r.Path("audit")))
		copyTree(r.Lab, stored, r.Path("nats3", "store"))
		r.Check(os.RemoveAll(stored))
		nodes := r.StartCluster()
		own, stock, urls := nodes[0], nodes[2], lab.URLs(nodes, 0)

		// The CA is early, and no node has told it of any streams.
		args := []string{r.Saltgate, "ca", "serve", "--dir", r.CADir, "--ca-listen", r.CAAddr, "--url", r.URL, "--nats-url", urls}
		r.Centre = r.Daemon("ca", append(args, lasting...)...).Start()
		r.Centre.Says(`these have: [\"nats1\" \"nats2\"]`)

		own.Stop()
		copyTree(r.Lab, r.Path("audit"), filepath.Join(own.StoreDir, streams, "SG_AUDIT"))
		own.Start()
		own.Says("an old stream is copied")
		if strings.Contains(r.Centre.Log(), "ca is serving") {
			t.Fatal("the CA has not waited for the stock node")
		}
		labtest.Refused(t, r.Try(r.Saltgate, "nats", "migrate", "--file", r.Path("absent.conf"), "--dir", stock.Dir), "absent.conf")
		r.Run(r.Saltgate, "nats", "migrate", "--file", stock.File, "--dir", stock.Dir)
		r.Centre.Says("ca is serving")

		r.serveParts(urls) // the gateway and the bridge have no logins yet
		r.hasAllItStored()
	})
}

func TestTheReleasesClusterUpgrades(t *testing.T) {
	labtest.NeedLong(t)
	l := labtest.NewWithStandIns(t)
	current := l.Programs
	l.Programs = released(t, current)
	l.Admin("ca", "init", "--url", l.URL)
	nodes := l.StartStockCluster()
	l.StartCA("--nats-url", lab.URLs(nodes, 0))
	gateway := l.AddGateway("--plain-http")
	l.Admin("ca", "issue", "--id", "gone", "--out", l.Path("gone"))
	l.Admin("ca", "revoke", "gone", "--reason", "before the upgrade")
	gateway.Stop()
	l.Centre.Stop()
	for _, node := range nodes {
		node.Stop()
	}

	l.Programs = current
	restartAs(l.Centre, l.Saltgate)
	restartAs(gateway.Process, l.Saltgate)
	stock := nodes[2]
	for _, node := range nodes {
		l.WriteNodeFile(node)
		if node.Name != stock.Name {
			node.Args = []string{l.Saltgate, "nats", "serve", "--file", node.File, "--dir", node.Dir, "--ca-addr", l.CAAddr}
		}
		node.Start()
	}
	l.Run(l.Saltgate, "nats", "migrate", "--file", stock.File, "--dir", stock.Dir)
	gateway.AwaitReady()
	if log := l.Admin("ca", "audit"); !strings.Contains(log, "before the upgrade") { // which only NATS has kept
		t.Errorf("the audit log is:\n%s", log)
	}

	// That release put no node on the roster, and gave none a login.
	nodes[0].Says("certificate renewed")
	nodes[0].Kill()
	l.Run(l.Saltgate, "nats", "remove", nodes[0].Name, "--dir", stock.Dir, "--nats-url", stock.URL, "--ca-addr", l.CAAddr)
	l.Admin("ca", "revoke", nodes[0].Name)
}
