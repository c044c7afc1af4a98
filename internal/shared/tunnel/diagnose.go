package tunnel

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	examineTime  = 6 * time.Second
	diagnoseTime = 4 * time.Second

	maxInterfaces = 8
	headers       = 40 // of TCP and IPv4
)

// lowerMTUs suit most tunnels, IPv6's minimum, and any path.
var lowerMTUs = []int{1400, 1280, 576}

// Examine runs a doctor's dial of base, with less patience than a shim's, and
// diagnoses its failure. A success takes at most 6 s, and a failure 10 s.
func (d Dialer) Examine(ctx context.Context, base string, dial func(context.Context) error) error {
	dialing, cancel := context.WithTimeout(ctx, examineTime)
	defer cancel()
	return d.Diagnose(ctx, base, dial(dialing))
}

// Diagnose looks behind the failure of a dial of base, by dialling in other ways
// at once: as before, from each interface, and with small packets. It returns a
// better explanation, or failure.
func (d Dialer) Diagnose(ctx context.Context, base string, failure error) error {
	cause := fault.CauseOf(failure)
	if !slices.Contains([]fault.Cause{fault.NoRoute, fault.Timeout, fault.Refused, fault.ProxyUnreachable, fault.Stalled}, cause) {
		return failure
	}
	ctx, cancel := context.WithTimeout(ctx, diagnoseTime)
	defer cancel()
	d.Trace = nil
	ways, devices := []Dialer{d}, interfaces()
	for _, device := range devices {
		other := d
		other.options.Source = device
		ways = append(ways, other)
	}
	if cause == fault.Stalled {
		for _, mtu := range lowerMTUs {
			small := d
			small.segment = mtu - headers
			ways = append(ways, small)
		}
	}
	works := make([]bool, len(ways))
	var dials sync.WaitGroup
	for i, way := range ways {
		dials.Go(func() {
			err := way.Knock(ctx, base)
			works[i] = err == nil || fault.CauseOf(err) == fault.GatewayNATS
		})
	}
	dials.Wait()
	first, fits := slices.Index(works, true), slices.Index(works[1+len(devices):], true)
	switch {
	case first <= 0: // nothing helps, or it has passed by itself
		return failure
	case fits >= 0:
		return fault.MTU.New(
			fmt.Sprintf(
				"lower the MTU of this host's interface or route to %d, clamp TCP's MSS at the tunnel, or let ICMP's \"packet too big\" through",
				lowerMTUs[fits],
			),
			"%s; with packets of %d bytes a gateway answers, so the path drops larger ones",
			failure.Error(),
			lowerMTUs[fits],
		)
	}
	device := devices[first-1]
	return fault.WrongInterface.New("mend this host's routes, or pass `--source "+device+"` to join or run",
		"%s; from %s %v a gateway answers", failure.Error(), device, addressesOf(device))
}

// interfaces lists those that could lead anywhere. A host of containers has
// many with no address.
func interfaces() (names []string) {
	links, _ := net.Interfaces() // there is then nothing to try
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 && len(names) < maxInterfaces && len(addressesOf(link.Name)) > 0 {
			names = append(names, link.Name)
		}
	}
	return names
}
