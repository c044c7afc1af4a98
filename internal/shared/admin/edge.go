package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const pingTime = 3 * time.Second

// Edge is the way to the gateways, as an admin's host finds it.
type Edge struct {
	Dialer tunnel.Dialer
	Self   *identity.Credential
}

// Examine adds each URL to r, up to the first fault.
func (e Edge) Examine(ctx context.Context, urls []string, r *doctor.Report) {
	for _, url := range urls {
		var link *tunnel.Link
		if err := e.Dialer.Examine(ctx, url, func(ctx context.Context) (err error) { link, err = e.open(ctx, url, 0); return err }); err != nil {
			r.Fail(doctor.URL, err)
			return
		}
		link.Close()
		r.Passf(doctor.URL, "%s leads to gateway %q", url, link.Gateway.ID)
	}
}

// MeasureIdle adds each URL's idle limit to r, if that is below limit. It stops at the first fault.
func (e Edge) MeasureIdle(ctx context.Context, urls []string, limit time.Duration, r *doctor.Report) {
	for _, url := range urls {
		evidence, err := e.measure(ctx, url, limit)
		if err != nil {
			r.Fail(doctor.Idle, err)
			return
		}
		r.Pass(doctor.Idle, evidence)
	}
}

// open returns a connection on which the gateway says nothing for quiet.
func (e Edge) open(ctx context.Context, url string, quiet time.Duration) (*tunnel.Link, error) {
	link, err := e.Dialer.Connect(ctx, url, e.Self)
	if err != nil {
		return nil, err
	}
	if _, err := link.Greet(ctx, wire.Hello{Version: wire.Version, Probe: true, Quiet: int(quiet.Seconds())}); err != nil {
		return nil, err
	}
	link.Hush(quiet)
	return link, nil
}

// silence is what became of one connection that was to be silent for a time.
type silence struct {
	length time.Duration
	cut    time.Duration // when the way closed it; 0 if it did not
	lasted bool
	err    error // it could not be opened
}

func (e Edge) keepSilent(ctx context.Context, url string, length time.Duration) silence {
	link, err := e.open(ctx, url, length)
	if err != nil {
		return silence{length: length, err: err}
	}
	defer link.Close()
	defer context.AfterFunc(ctx, link.Close)()
	start := time.Now()
	defer time.AfterFunc(length, func() { _ = link.Send(wire.Frame{Ping: &wire.Ping{Answer: true}}) }).Stop() // Read sees a failure
	defer time.AfterFunc(length+pingTime, link.Close).Stop()
	f, _ := link.Read()
	s := silence{length: length, lasted: f.Ping != nil, err: ctx.Err()}
	if took := time.Since(start); !s.lasted && took < length {
		s.cut = took
	}
	return s
}

// measure keeps connections silent for rising times, all at once. A cut shows the
// limit itself; a way that forgets connections without a word shows it between two.
func (e Edge) measure(ctx context.Context, url string, limit time.Duration) (string, error) {
	var lengths []time.Duration
	for length := wire.Heartbeat; length < limit; length = (length * 3 / 2).Round(time.Second) {
		lengths = append(lengths, length)
	}
	all := make([]silence, len(lengths)+1)
	var waits sync.WaitGroup
	for i, length := range append(lengths, limit) {
		waits.Go(func() { all[i] = e.keepSilent(ctx, url, length) })
	}
	waits.Wait()
	return judge(url, all)
}

// judge takes the silences in rising order.
func judge(url string, all []silence) (string, error) {
	var err error
	for _, s := range all {
		err = errors.Join(err, s.err)
	}
	first := slices.IndexFunc(all, func(s silence) bool { return !s.lasted })
	switch {
	case err != nil:
		return "", err
	case first < 0:
		return fmt.Sprintf("%s kept a connection that was silent for %s", url, all[len(all)-1].length), nil
	}
	s, kept := all[first], time.Duration(0)
	if first > 0 {
		kept = all[first-1].length
	}
	evidence := fmt.Sprintf("%s cut a silent connection after %s", url, s.cut.Round(100*time.Millisecond))
	if s.cut == 0 && first == 0 {
		evidence = fmt.Sprintf("%s lost a silent connection without a word, within %s", url, s.length)
	} else if s.cut == 0 {
		evidence = fmt.Sprintf("%s lost a silent connection without a word, after between %s and %s", url, kept, s.length)
	}
	if first == 0 {
		return "", fault.IdleLimit.New(
			"raise the idle timeout of the balancer, or of a firewall or NAT on the way, to 20 s or more",
			"%s, and a shim may be silent for %s",
			evidence, wire.Heartbeat,
		)
	}
	return fmt.Sprintf("%s; a shim is silent for at most %s", evidence, wire.Heartbeat), nil
}
