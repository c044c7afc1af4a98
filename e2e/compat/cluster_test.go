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
