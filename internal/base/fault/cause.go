package fault

import (
	"errors"
	"slices"
)

// Cause names why a minion cannot be reached, the same in logs, statuses,
// frames and the doctors' reports. Scripts match on it, so none is ever renamed.
type Cause string

// The causes that lie on the minion's host.
const (
	NotJoined      Cause = "not-joined"
	MinionConfig   Cause = "minion-config"
	ShimStopped    Cause = "shim-stopped"
	MinionStopped  Cause = "minion-stopped"
	Clock          Cause = "clock"
	Source         Cause = "source"
	NeverConnected Cause = "never-connected"
	Cloned         Cause = "cloned"
	NoAnswer       Cause = "no-answer"
	JobFailed      Cause = "job-failed"
)

// The causes that lie on the way to the gateways.
const (
	DNS              Cause = "dns"
	NoRoute          Cause = "no-route"
	WrongInterface   Cause = "wrong-interface"
	ProxyUnreachable Cause = "proxy-unreachable"
	ProxyAuth        Cause = "proxy-auth"
	ProxyRefused     Cause = "proxy-refused"
	Refused          Cause = "refused"
	Timeout          Cause = "timeout"
	TLS              Cause = "tls"
	MTU              Cause = "mtu"
	Stalled          Cause = "stalled"
	UpgradeStripped  Cause = "upgrade-stripped"
	NotGateway       Cause = "not-gateway"
	Foreign          Cause = "foreign"
	IdleLimit        Cause = "idle-limit"
	Redirected       Cause = "redirected"
	Disconnected     Cause = "disconnected"
)

// The causes that lie at the centre.
const (
	NoGateway      Cause = "no-gateway"
	Revoked        Cause = "revoked"
	Suspended      Cause = "suspended"
	NotOnRoster    Cause = "not-on-roster"
	Expired        Cause = "expired"
	GatewayNATS    Cause = "gateway-nats"
	NoBridge       Cause = "no-bridge"
	Manifest       Cause = "manifest"
	MasterDown     Cause = "master-down"
	MasterNotReady Cause = "master-not-ready"
	CADown         Cause = "ca-down"
	NATSDown       Cause = "nats-down"
	FilesDiffer    Cause = "files-differ"
	OverQuota      Cause = "over-quota"
	GatewayDown    Cause = "gateway-down"
	BridgeDown     Cause = "bridge-down"
	NATSNodeDown   Cause = "nats-node-down"
	DiskFull       Cause = "disk-full"
	Draining       Cause = "draining"
	AllSuspended   Cause = "minions-suspended"
	NoMinion       Cause = "no-minion"
	Undelivered    Cause = "undelivered"
)

// Place is where a cause lies. Its value is a doctor's exit status.
type Place int

// The places.
const (
	Host Place = iota + 3
	Way
	Centre
)

var places = map[Place][]Cause{
	Host: {NotJoined, MinionConfig, ShimStopped, MinionStopped, Clock, Source, NeverConnected, Cloned, NoAnswer, JobFailed},
	Way: {
		DNS, NoRoute, WrongInterface, ProxyUnreachable, ProxyAuth, ProxyRefused, Refused, Timeout, TLS, MTU, Stalled,
		UpgradeStripped, NotGateway, Foreign, IdleLimit, Redirected, Disconnected,
	},
	Centre: {
		NoGateway, Revoked, Suspended, NotOnRoster, Expired, GatewayNATS, NoBridge, Manifest, MasterDown, MasterNotReady,
		CADown, NATSDown, FilesDiffer, OverQuota, GatewayDown, BridgeDown, NATSNodeDown, DiskFull, Draining,
		AllSuspended, NoMinion, Undelivered,
	},
}

// Place returns 0 for a cause that this release does not know.
func (c Cause) Place() Place {
	for place, causes := range places {
		if slices.Contains(causes, c) {
			return place
		}
	}
	return 0
}

type caused struct {
	error
	cause Cause
}

func (c caused) Unwrap() error { return c.error }

// Wrap gives err the cause, unless err is nil or has one. An unknown cause, as
// a peer may send, is left out.
func (c Cause) Wrap(err error) error {
	if err == nil || c.Place() == 0 || CauseOf(err) != "" {
		return err
	}
	return caused{err, c}
}

// New is the package's New, with the cause.
func (c Cause) New(hint, format string, args ...any) error { return c.Wrap(New(hint, format, args...)) }

// CauseOf returns the cause that err carries, or "".
func CauseOf(err error) Cause {
	c, _ := errors.AsType[caused](err)
	return c.cause
}
