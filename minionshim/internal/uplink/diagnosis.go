package uplink

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// A diagnosis costs the gateways a few more dials, which a whole fleet must not make at every blip.
const (
	diagnoseAfter = 3 // failures
	diagnoseEvery = 5 * time.Minute
)

// diagnosis is the latest look behind a failure to connect.
type diagnosis struct {
	failures int // in a row
	at       time.Time
	of       fault.Cause
	found    error
}

// explain returns what was found behind failures like err, or err.
func (d *diagnosis) explain(err error) error {
	if d.found != nil && d.of == fault.CauseOf(err) && time.Since(d.at) < diagnoseEvery {
		return d.found
	}
	return err
}

// diagnose explains err, which came from the first of urls, after a new look if one is due.
func (u *Uplink) diagnose(ctx context.Context, urls []string, err error) error {
	d, cause := &u.diagnosis, fault.CauseOf(err)
	slow := cause == fault.Timeout || cause == fault.Stalled // these have lasted, by their nature
	d.failures++
	hasLasted := slow || d.failures >= diagnoseAfter
	isNew := cause != d.of || time.Since(d.at) >= diagnoseEvery
	if len(urls) > 0 && hasLasted && isNew {
		d.at, d.of, d.found = time.Now(), cause, nil
		found := u.Dialer.Diagnose(ctx, urls[0], err)
		if fault.CauseOf(found) != cause {
			d.found = found
			u.View.setLink(nil, found)
		}
	}
	return d.explain(err)
}
