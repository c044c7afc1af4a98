package minionshim

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
)

// Finding is something that an adoption would change, or fail on.
type Finding struct {
	Setting string `json:"setting"`
	Effect  string `json:"effect"`
	Blocks  bool   `json:"blocks"`
}

// Survey reports what would get in the way of an adoption, and changes nothing.
func Survey(ctx context.Context, config JoinConfig) ([]Finding, error) {
	j, err := plan(ctx, config)
	if err != nil {
		return nil, err
	}
	if j.enrolled {
		return nil, fault.New("see `saltgate-shim status`", "this host has joined already, as %q", j.ID)
	}
	findings := overridden(j.minion.Settings)
	blocked := func(setting string, err error) {
		if err != nil {
			findings = append(findings, Finding{setting, err.Error() + "; " + fault.Hint(err), true})
		}
	}
	_, err = j.home.PlanDropIn(ctx, minionconf.Shim{ID: j.ID, Listen: j.Listen})
	blocked("minion.d", err)
	blocked("--listen", portsFree(ctx, j.Listen))
	key, err := ownKey(j.keyDir(), false)
	if err == nil {
		r := j.request()
		r.Proof, r.Impatient = enrol.MinionKey(key, caapi.MinionProof{Fleet: j.Fleet, ID: j.ID, Trial: j.Deadline, DryRun: true}), true
		err = r.Rehearse(ctx)
	}
	blocked("key", err)
	return findings, nil
}

func overridden(o map[string]minionconf.Setting) (findings []Finding) {
	found := func(is bool, key, effect string) {
		if is {
			findings = append(findings, Finding{Setting: key, Effect: "set in " + o[key].File + ": " + effect})
		}
	}
	const lost = "is overridden, and a master with no bridge loses this minion"
	found(o["master_finger"].IsOn(), "master_finger", "is overridden with the shim's, until the host leaves")
	for _, key := range []string{"verify_master_pubkey_sign", "always_verify_signature"} {
		found(o[key].IsOn(), key, "is turned off, as the shim has no such signature; it checks the CA's in its place")
	}
	found(len(o["master"].Items) > 1, "master", "the list of masters "+lost)
	found(!slices.Contains([]string{"", "str"}, o["master_type"].Text), "master_type", "failover, or any other choice of master, "+lost)
	found(o["master_alive_interval"].IsOn(), "master_alive_interval", "watches the shim, and no longer a master")
	found(o["transport"].Text == "ws", "transport", "is kept, and on ws Salt does not connect again after the shim restarts")
	found(o["ssl"].IsOn(), "ssl", "is turned off on loopback; the shim has TLS of its own")
	return findings
}

func portsFree(ctx context.Context, at netip.AddrPort) error {
	for _, port := range []uint16{at.Port(), at.Port() - 1} {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", netip.AddrPortFrom(at.Addr(), port).String())
		if err != nil {
			return fault.WithHint(err, "stop what holds that port, or pass another --listen")
		}
		listener.Close()
	}
	return nil
}
