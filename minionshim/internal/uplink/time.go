package uplink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/minionshim/internal/clock"
)

const (
	// refreshAfter is when the time is asked for again, although it still holds.
	refreshAfter = time.Hour
	// A slow answer puts the clock ahead, so it is asked for again, a few times.
	slowAnswer = time.Second
	maxAsks    = 3
	askTimeout = 20 * time.Second
)

// Timekeeper has the shim's clock vouched for.
//
// A bridge is trusted only while the manifest that lists it is fresh, so its word cannot be all that makes that manifest
// fresh: a revoked one could stop the clock. It counts only if it is near the host's clock, or near what the CA has said.
type Timekeeper struct {
	Client *Client

	fromCA clock.Reading
}

// Run asks whenever the clock does not hold, until ctx ends.
func (k *Timekeeper) Run(ctx context.Context) {
	u := k.Client.uplink
	backoff := retry.Backoff{Min: 250 * time.Millisecond, Max: 15 * time.Second}
	for ctx.Err() == nil {
		if _, err := u.awaitLink(ctx); err != nil {
			return
		}
		changed := u.View.Clock.Changed()
		reading, holds := u.View.Clock.Vouched()
		if holds && time.Since(reading.Asked) < refreshAfter {
			wake.Within(ctx, changed, retry.UntilBeat())
			continue
		}
		if err := k.Ask(ctx); err != nil {
			u.Tally.NoteError(ctx, "cannot learn the time", fault.WithHint(err, CentreHint))
			backoff.Wait(ctx)
			continue
		}
		backoff.Reset()
	}
}

// Ask sets the clock once.
func (k *Timekeeper) Ask(ctx context.Context) error {
	u := k.Client.uplink
	var best clock.Reading
	for range maxAsks {
		reading, err := k.read(ctx)
		if err != nil {
			return err
		}
		if best.Said.IsZero() || reading.Said.Before(best.At(reading.Asked)) {
			best = reading
		}
		if time.Since(reading.Asked) <= slowAnswer {
			break
		}
	}
	u.View.update(func() { u.View.Clock.Set(best) })
	return nil
}

func (k *Timekeeper) read(ctx context.Context) (clock.Reading, error) {
	view := k.Client.uplink.View
	if k.isPlausible(view.Clock.Guess()) { // or no honest bridge's answer would be
		hasBridge := func() bool { _, found := view.pick(anyBridge); return found }
		if err := view.Await(ctx, hasBridge); err != nil {
			return clock.Reading{}, err
		}
		reading, err := k.askBridge(ctx)
		switch {
		case errors.Is(err, ErrRefused): // it has not been upgraded
		case err != nil, k.isPlausible(reading.Said):
			return reading, err
		}
	}
	return k.askCA(ctx)
}

func (k *Timekeeper) isPlausible(said time.Time) bool {
	isNear := func(other time.Time) bool { return said.Sub(other).Abs() <= identity.Backdate }
	if k.fromCA.IsUsable() {
		return isNear(k.fromCA.At(time.Now()))
	}
	signed := record.TimeOf(k.Client.uplink.View.Manifest().Version)
	return isNear(time.Now()) && said.After(signed.Add(-identity.Backdate))
}

func (k *Timekeeper) askBridge(ctx context.Context) (r clock.Reading, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	r.Asked = time.Now()
	answer, err := k.Client.AskBridge(ctx, "", message.KindTime, nil)
	if err != nil {
		return r, err
	}
	r.Said, err = pack.Decode[time.Time](answer)
	return r, err
}

func (k *Timekeeper) askCA(ctx context.Context) (clock.Reading, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var asked time.Time
	client := k.Client.uplink.Identity.Client()
	client.Reached = func(string) { asked = time.Now() } // the question follows the handshakes
	said, err := caapi.Time.Call(ctx, client, caapi.None{})
	if err != nil {
		return clock.Reading{}, fmt.Errorf("no bridge can vouch for the time to this host, and the CA has not: %w", err)
	}
	k.fromCA = clock.Reading{Said: said, Asked: asked}
	return k.fromCA, nil
}
