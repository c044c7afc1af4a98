package minionshim

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/state"
	"github.com/saltgate/saltgate/minionshim/internal/upgrade"
)

var (
	errShimStopped   = fault.ShimStopped.New("start `saltgate-shim run`", "the shim is not running")
	errMinionStopped = fault.MinionStopped.New(
		"start salt-minion, or restart it if it ran before join",
		"the minion is not connected to the shim",
	)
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
	ClockSkew       float64           `json:"clock_skew_seconds,omitempty"` // how far the host's clock is ahead
	MinionConnected bool              `json:"minion_connected"`
	Bridges         []string          `json:"bridges"` // that are ready
	WaitingJobs     int               `json:"waiting_jobs"`
	OutboxMessages  int               `json:"outbox_messages"`
	OutboxSetAside  int               `json:"outbox_set_aside"`
	OutboxBytes     int64             `json:"outbox_bytes"`
	Counters        map[string]uint64 `json:"counters"`

	// These are of the process that is running.
	Version       string `json:"version,omitempty"`
	Program       string `json:"program,omitempty"`
	ReachedBridge bool   `json:"reached_bridge,omitempty"` // one has given a sealed answer
	MasterHeard   bool   `json:"master_heard,omitempty"`   // one has taken a request of the minion's

	Upgrading  bool   `json:"upgrading,omitempty"`
	RolledBack string `json:"rolled_back,omitempty"` // says when and why, if the latest upgrade was
}

type storedStatus struct {
	statedir.Format
	Status Status `json:"status"`
}

// joinedStatus is what a shim stores once it has an identity.
type joinedStatus struct {
	storedStatus
	// Way is a dialing. It may hold the proxy's password, and people pass this file on, so it is sealed under the shim's key.
	Way []byte `json:"sealed_way"`
}

// dialing is how a running shim dials. Its flags and environment are seldom those
// of the shell in which a doctor runs.
type dialing struct {
	URLs    []string
	Network tunnel.Options
}

const wayLabel seal.Label = "way to the gateways"

func (h *host) sealWay(key *ecdsa.PrivateKey) []byte {
	network, _ := h.Network.Or(h.settings.Options).Portable(h.urls()) // it has made a dialer of them
	network.Proxy = cmp.Or(network.Proxy, "none")
	return seal.SecretOf(key, wayLabel).Seal(wayLabel, pack.Encode(dialing{h.URLs, network}))
}

// runningWay returns nothing if no shim runs in dir.
func runningWay(dir string) dialing {
	stored, err := statedir.ReadJSON[joinedStatus](filepath.Join(dir, state.StatusFile))
	if err != nil || !statedir.Claimed(dir) {
		return dialing{}
	}
	self, err := identity.Load(dir)
	if err != nil {
		return dialing{}
	}
	plain, _ := seal.SecretOf(self.Key, wayLabel).Open(wayLabel, stored.Way) // one that is not there decodes as nothing
	way, _ := pack.Decode[dialing](plain)
	return way
}

// ReadStatus returns the status of the shim in dir, running or not.
func ReadStatus(dir string) (Status, error) {
	cred, err := identity.Load(dir)
	joined, _ := state.Read(dir) // an identity alone has a status too
	pending := errors.Is(err, identity.ErrNone) && joined.Pending != nil
	if err != nil && !pending {
		return Status{}, fault.WithHint(err, state.JoinHint)
	}
	stored := storedStatus{Status: Status{
		Problem:  errShimStopped.Error(),
		Hint:     fault.Hint(errShimStopped),
		Cause:    fault.ShimStopped,
		Bridges:  []string{},
		Counters: map[string]uint64{},
	}}
	if statedir.Claimed(dir) {
		stored, err = statedir.ReadJSON[storedStatus](filepath.Join(dir, state.StatusFile))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Status{}, err
		}
	}
	status := stored.Status
	if pending {
		status.ID, status.Fleet, status.Pending = joined.Pending.ID, joined.Pending.Fleet, joined.Pending.Finger
		return status, nil
	}
	if joined.Adoption != nil {
		status.Adopted, status.Trial = true, joined.Adoption.Deadline
	}
	latest := upgrade.Read(dir)
	status.Upgrading, status.RolledBack = latest.IsUnderWay(), latest.RollBack()
	status.ID, status.Fleet, status.Expires = cred.Name.ID, cred.Name.Fleet, cred.Chain[0].NotAfter
	return status, nil
}

// AwaitMaster returns once a master has heard from the minion of the shim in dir, or else says why none has. A minion that
// was served before has nothing to say, so for that one a ready master will do.
func AwaitMaster(ctx context.Context, dir string, wasServed bool) error {
	for {
		s, err := ReadStatus(dir)
		isHeard := s.MasterHeard || wasServed && s.ReachedBridge && len(s.Bridges) > 0
		if err == nil && isHeard && s.MinionConnected {
			return nil
		}
		retry.Sleep(ctx, statusEvery)
		if ctx.Err() != nil {
			why := cmp.Or(s.Problem, "the minion has asked nothing yet")
			return cmp.Or(err, fault.New(cmp.Or(s.Hint, "see the minion's log"), "no master has heard from the minion: %s", why))
		}
	}
}

// HasJoined reports whether dir holds an identity, or a pending request for one.
func HasJoined(dir string) bool {
	_, err := ReadStatus(dir)
	return !errors.Is(err, identity.ErrNone)
}
