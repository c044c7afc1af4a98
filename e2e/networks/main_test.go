// Package networks tests the files in deploy/ against the real balancers, and the
// shim's way through proxies.
package networks

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func TestMain(m *testing.M) {
	os.Args = slices.Insert(os.Args, 1, "-test.parallel=8") // all of them at once, as they mostly wait
	os.Exit(labtest.Main(m))
}

func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			labtest.Skip(t, "no "+program+" is on PATH")
		}
	}
}

// certify writes root.pem, and cert.pem, key.pem and both.pem for loopback, into
// dir. They have nothing to do with the lab's CA.
func certify(t *testing.T, l *lab.Lab, dir string) *identity.Credential {
	public := testca.New(t)
	cred := public.Issue(t, identity.NewName(identity.NATS, "", "stranger"))
	key, err := identity.KeyPEM(cred.Key)
	l.Check(err)
	chain := string(identity.ChainPEM(cred.Chain...))
	l.Write(l.Path(dir, "root.pem"), string(identity.ChainPEM(public.Root.Cert)))
	l.Write(l.Path(dir, "cert.pem"), chain)
	l.Write(l.Path(dir, "key.pem"), string(key))
	l.Write(l.Path(dir, "both.pem"), chain+string(key))
	return cred
}

// awaitAddresses waits until `saltgate minions` shows each minion connected from its address.
func awaitAddresses(l *lab.Lab, want map[string]string) {
	l.Helper()
	l.Until("each minion is shown with its own address", func() error {
		shown := map[string]string{}
		for _, m := range lab.Decode[[]admin.Minion](l, l.Admin("minions", "--json")) {
			if m.State == "connected" {
				shown[m.ID] = m.Address
			}
		}
		for id, address := range want {
			if shown[id] != address {
				return lab.Unless(false, "%s is at %s, and is shown at %q", id, address, shown[id])
			}
		}
		return nil
	})
}
