//go:build linux

// Package doctor injects faults, and checks that the doctors name them.
package doctor

import (
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const centreAddress = "192.0.2.1"

func TestMain(m *testing.M) {
	const trial = "ip link add name eth0 type veth peer name eth1 && nft add table inet trial && " +
		"nsenter --version && mount --bind /dev/null /etc/resolv.conf"
	os.Exit(labtest.MainInNamespaces(m, "ip link set lo up && ip address add "+centreAddress+"/32 dev lo", trial))
}
