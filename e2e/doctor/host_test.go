//go:build linux

package doctor

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

var cables atomic.Int32

// cable is a veth pair from a host to the tests' own namespace, which is its router.
type cable struct{ device, address, routerDevice, router string }

// isolate moves the minion's host into namespaces of its own. Its eth0 has the
// default route, and the shim dials a gateway beyond that.
func (s *scene) isolate() cable {
	s.Helper()
	if labtest.NoNamespaces != "" {
		labtest.Skip(s.t, labtest.NoNamespaces)
	}
	holder := s.Daemon(
		"namespaces", "unshare", "--net", "--mount", "sh", "-c", "ip link set lo up && echo made && exec sleep infinity",
	).Start()
	holder.Says("made")
	s.namespaces = fmt.Sprint(holder.PID())
	s.prefix = []string{"nsenter", "--target", s.namespaces, "--net", "--mount"}
	eth0 := s.plug("eth0")
	s.onHost("ip route add default via " + eth0.router)
	s.url = "https://" + startRelay(s.Lab, centreAddress, s.site.Gateways[0].Addr, 0).addr
	return eth0
}

func (s *scene) plug(device string) cable {
	s.Helper()
	n := cables.Add(1)
	c := cable{device, fmt.Sprintf("10.%d.%d.2", n/256, n%256), fmt.Sprint("host", n), fmt.Sprintf("10.%d.%d.1", n/256, n%256)}
	// With one segment at a time, a firewall sees the packets that a wire would carry.
	s.Run(
		"sh",
		"-c",
		fmt.Sprintf(
			"ip link add name %[1]s gso_max_segs 1 type veth peer name %[2]s gso_max_segs 1 netns %[3]s && "+
				"ip address add %[4]s/24 dev %[1]s && ip link set %[1]s up",
			c.routerDevice, device, s.namespaces, c.router,
		),
	)
	s.onHost(fmt.Sprintf("ip address add %s/24 dev %s && ip link set %[2]s up", c.address, device))
	return c
}

func (s *scene) onHost(script string) {
	s.Helper()
	if s.namespaces == "" {
		s.Fatalf("%q would run outside a host's namespaces", script)
	}
	s.Run(slices.Concat(s.prefix, []string{"sh", "-c", script})...)
}

func dropRule(device, match string) string {
	return fmt.Sprintf(
		`nft 'table inet %s { chain arriving { type filter hook prerouting priority 0; iifname "%[1]s" %s drop; }; }'`,
		device, match,
	)
}

// dropOutgoing drops at the far end, as the sender's own firewall would tell it.
func (s *scene) dropOutgoing(c cable, match string) {
	s.Run("sh", "-c", dropRule(c.routerDevice, match))
}

func (s *scene) dropIncoming(c cable, match string) { s.onHost(dropRule(c.device, match)) }

// resolveAt gives the host one resolver, and the shim a URL with a name.
func (s *scene) resolveAt(resolver string) {
	s.Helper()
	s.Write(s.Path("resolv.conf"), "nameserver "+resolver+"\n")
	s.onHost("mount --bind " + s.Path("resolv.conf") + " /etc/resolv.conf")
	s.url = strings.Replace(s.url, centreAddress, "salt.example.test", 1)
}

func wrongClock(by time.Duration) func(*scene) {
	return func(s *scene) {
		s.isolate()
		s.join()
		s.setUp()
		shim, err := s.shifted()
		if err != nil && strings.Contains(err.Error(), "GOMODCACHE") {
			labtest.Skip(s.t, "go cannot overlay a toolchain that it has downloaded itself")
		}
		s.Check(err)
		s.Shim, s.prefix = shim, append(s.prefix, "env", "CLOCK_SHIFT="+by.String())
		s.start()
		s.startDaemon()
		s.minion.Await("commanded", func(st minionshim.Status) bool { return st.Connected && st.MinionConnected })
	}
}
