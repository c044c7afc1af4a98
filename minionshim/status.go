package minionshim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// Status is what `saltgate-shim status` shows.
type Status struct {
	ID              string            `json:"id"`
	Fleet           string            `json:"fleet"`
	Expires         time.Time         `json:"certificate_expires,omitzero"`
	Pending         string            `json:"pending_fingerprint,omitempty"`
	Adopted         bool              `json:"adopted,omitempty"`
	Trial           time.Time         `json:"trial_ends,omitzero"`
	Running         bool              `json:"running"`
	Connected       bool              `json:"connected"`
	URL             string            `json:"url,omitempty"`
	Gateway         string            `json:"gateway,omitempty"`
	Mode            string            `json:"mode,omitempty"`
	Since           time.Time         `json:"since,omitzero"`
	Problem         string            `json:"problem,omitempty"`
	Hint            string            `json:"hint,omitempty"`
	Cause           fault.Cause       `json:"cause,omitempty"`
	MinionConnected bool              `json:"minion_connected"`
	Bridges         []string          `json:"bridges"` // that are ready
	WaitingJobs     int               `json:"waiting_jobs"`
	OutboxMessages  int               `json:"outbox_messages"`
	OutboxSetAside  int               `json:"outbox_set_aside"`
	OutboxBytes     int64             `json:"outbox_bytes"`
	Counters        map[string]uint64 `json:"counters"`
}

type storedStatus struct {
	statedir.Format
	Status Status `json:"status"`
}

// joinedStatus is what a shim stores once it has an identity. Only its user can read it.
type joinedStatus struct {
	storedStatus
	Way dialing `json:"way"`
}

// dialing is how a running shim dials. Its flags and environment are seldom those
// of the shell in which a doctor runs.
type dialing struct {
	URLs    []string       `json:"urls,omitempty"`
	Network tunnel.Options `json:"network"`
}

func (s *shim) dialing() dialing {
	network, _ := s.Network.Or(s.settings.Options).Portable(s.urls()) // it has made a dialer of them
	network.Proxy = cmp.Or(network.Proxy, "none")
	return dialing{s.URLs, network}
}

// runningWay returns nothing if no shim runs in dir.
func runningWay(dir string) dialing {
	stored, err := statedir.ReadJSON[joinedStatus](filepath.Join(dir, statusFile))
	if err != nil || !statedir.Claimed(dir) {
		return dialing{}
	}
	return stored.Way
}

// ReadStatus returns the status of the shim in dir, running or not.
func ReadStatus(dir string) (Status, error) {
	cred, err := identity.Load(dir)
	joined, _ := readSettings(dir) // an identity alone has a status too
	pending := errors.Is(err, identity.ErrNone) && joined.Plea != nil
	if err != nil && !pending {
		return Status{}, fault.WithHint(err, joinHint)
	}
	stored := storedStatus{Status: Status{
		Problem: errShimStopped.Error(), Hint: fault.Hint(errShimStopped), Cause: fault.ShimStopped, Bridges: []string{}, Counters: map[string]uint64{},
	}}
	if statedir.Claimed(dir) {
		if stored, err = statedir.ReadJSON[storedStatus](filepath.Join(dir, statusFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Status{}, err
		}
	}
	status := stored.Status
	if pending {
		status.ID, status.Fleet, status.Pending = joined.Plea.ID, joined.Plea.Fleet, joined.Plea.Finger
		return status, nil
	}
	if joined.Adoption != nil {
		status.Adopted, status.Trial = true, joined.Adoption.Deadline
	}
	status.ID, status.Fleet, status.Expires = cred.Name.ID, cred.Name.Fleet, cred.Chain[0].NotAfter
	return status, nil
}

func (s *shim) status(ctx context.Context) (Status, error) {
	status := Status{Running: true, MinionConnected: s.local.Present(), Bridges: []string{}, WaitingJobs: s.queue.size(), Counters: s.tally.Counts()}
	held := s.outbox.Size()
	status.OutboxMessages, status.OutboxSetAside, status.OutboxBytes = held.Waiting, held.SetAside, held.Bytes
	var absent error
	if !status.MinionConnected {
		if absent = errMinionStopped; !s.settings.Adoption.onTrial() { // a trial changes the files itself
			absent = cmp.Or(s.misdirected(ctx), absent)
		}
	}
	v := s.view
	v.mu.Lock()
	defer v.mu.Unlock()
	problem := v.problem
	if l := v.link; l != nil {
		status.Connected, status.URL, status.Gateway, status.Mode, status.Since = true, l.url, l.Gateway.ID, l.mode(), l.since
		for _, b := range v.live {
			if b.Ready {
				status.Bridges = append(status.Bridges, b.ID)
			}
		}
		problem = cmp.Or(v.trouble(), absent)
	}
	if problem != nil {
		status.Problem, status.Hint, status.Cause = problem.Error(), fault.Hint(problem), fault.CauseOf(problem)
	}
	return status, problem
}

// writeStatus keeps the status in a file, so the shim needs no third port.
func (s *shim) writeStatus(ctx context.Context) {
	var written string
	var lasting lasting
	how := s.dialing()
	for ctx.Err() == nil {
		view, listeners := s.view.changed.Next(), s.local.Changed()
		status, problem := s.status(ctx)
		if status.Connected { // every failure to connect is logged as it happens
			lasting.watch(s.Log, problem)
		}
		stored := joinedStatus{storedStatus{statedir.Current, status}, how}
		if text, _ := json.Marshal(stored); string(text) != written {
			if err := statedir.WriteJSON(filepath.Join(s.Dir, statusFile), stored); err == nil {
				written = string(text)
			}
			retry.Sleep(ctx, 100*time.Millisecond)
		}
		select {
		case <-view:
		case <-listeners:
		case <-time.After(retry.UntilBeat()):
		case <-ctx.Done():
		}
	}
}
