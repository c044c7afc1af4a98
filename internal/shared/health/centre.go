package health

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// NATS cannot write with less room than fullDisk, and has a reserve of 16 MiB that it gives up first.
	fullDisk       = 4 << 20
	nearlyFullDisk = 64 << 20
	// maxUnstored outlasts an election in a NATS cluster.
	maxUnstored = bus.Patience

	startCA = "start `saltgate up` or `saltgate ca serve`; if it runs, see its log and load"
)

// Centre is the facts about what all fleets share. Its answers are shown to every fleet, so they name none, and no path.
type Centre struct {
	// Blind says why the other facts may be old.
	Blind    error
	CAs      []bus.CAAdvert // of those that run
	Gateways []Gateway
	// Unstored is how long NATS has stored none of the gateways' adverts.
	Unstored time.Duration
}

// WhyBlind names the cause for which NATS cannot be read, given the outcome of a call to the CA.
func WhyBlind(call error) error {
	if errors.Is(call, caapi.ErrUnreached) {
		return fault.CADown.New(startCA, "neither the CA nor NATS answers")
	}
	return fault.NATSDown.New("start NATS, or see its log; a cluster needs most of its nodes", "NATS cannot be read")
}

// Judge returns the centre's health.
func (c Centre) Judge() Health {
	disk := c.judgeDisks()
	if disk.State == Down {
		return disk
	}
	if c.Blind != nil {
		return Of(Unknown, c.Blind)
	}
	return Worst(c.judgeNATS(), c.judgeGateways(), disk, c.judgeCA())
}

func (c Centre) judgeDisks() Health {
	const next = "make room on the disk of the CA's directory"
	worst := Worst()
	for _, ca := range c.CAs {
		switch {
		case ca.DiskFree < fullDisk && ca.HoldsNATS:
			return ill(Down, fault.DiskFull, next, "the disk of the CA and its NATS is full")
		case ca.DiskFree < nearlyFullDisk:
			worst = ill(Degraded, fault.DiskFull, next, "the disk of the CA has %d MiB left", ca.DiskFree>>20)
		}
	}
	return worst
}

func (c Centre) judgeNATS() Health {
	if c.Unstored > maxUnstored {
		return ill(Down, fault.NATSDown, "see the log of NATS, and its disk; a cluster needs most of its nodes", "NATS stores nothing")
	}
	for _, ca := range c.CAs {
		if len(ca.LostNodes) > 0 {
			const next = "start it; if it is gone for good, replace it and run `saltgate nats remove`"
			return ill(Degraded, fault.NATSNodeDown, next, "a NATS node is out of reach: %.200s", strings.Join(ca.LostNodes, ", "))
		}
	}
	return Worst()
}

func (c Centre) judgeCA() Health {
	if len(c.CAs) == 0 {
		return ill(Degraded, fault.CADown, startCA, "the CA is silent, so no host can join or renew")
	}
	return Worst()
}

func (c Centre) judgeGateways() Health {
	isReady := func(g Gateway) bool { return OfGateway(g).WouldRun() }
	var all []Health
	for _, g := range c.Gateways {
		if g.isMissed() {
			all = append(all, OfGateway(g).About("gateway %s", g.Member.Name.ID))
		}
	}
	worst := Worst(all...)
	switch {
	case len(all) == 0:
		return ill(Down, fault.NoGateway, "start `saltgate gateway`", "no gateway is running")
	case !slices.ContainsFunc(c.Gateways, isReady):
		worst.Cause = fault.NoGateway
		return worst.About("no gateway is ready")
	case worst.State == Down:
		return worst.as(Degraded)
	}
	return worst
}
