// Package upgrade replaces the shim's program, so that the old one comes back unless the new one works.
//
// The old program stays where the service starts it until the new one has proved itself. The command puts the new one
// beside it, and leaves a Record. The running shim's Guard sees that, stops serving, and runs the new one as its child.
// So whatever the new program does, and whenever the power fails, it is the old one that decides.
package upgrade

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

const (
	recordFile = "upgrade.json"
	lockName   = "upgrade"
)

// Phase is how far an upgrade has come. Each is on disk before its work begins.
type Phase string

// The phases.
const (
	Requested  Phase = "requested"
	OnTrial    Phase = "on-trial"
	Confirmed  Phase = "confirmed"
	RolledBack Phase = "rolled-back"
)

// Record is a shim's latest upgrade.
type Record struct {
	statedir.Format
	Phase     Phase         `json:"phase"`
	Program   string        `json:"program"`   // that the service starts
	Candidate string        `json:"candidate"` // beside it, until the upgrade has ended
	SHA256    string        `json:"sha256"`
	Deadline  time.Duration `json:"deadline_ns"`
	// NeedsMinion says that the old program was serving the minion, and so the new one must.
	NeedsMinion bool      `json:"needs_minion,omitempty"`
	Changed     time.Time `json:"changed"`
	Why         string    `json:"why,omitempty"` // it was rolled back
}

// Read returns the zero Record if there is none, or a power cut has damaged it. The program in place then stays.
func Read(dir string) Record {
	r, _ := statedir.ReadJSON[Record](filepath.Join(dir, recordFile))
	return r
}

func (r Record) save(dir string, phase Phase) error {
	r.Format, r.Phase, r.Changed = statedir.Current, phase, time.Now()
	return statedir.WriteJSON(filepath.Join(dir, recordFile), r)
}

// IsUnderWay reports whether the upgrade has yet to be decided.
func (r Record) IsUnderWay() bool { return r.Phase == Requested || r.Phase == OnTrial }

// RollBack describes the upgrade if it was rolled back, and is "" otherwise.
func (r Record) RollBack() string {
	if r.Phase != RolledBack {
		return ""
	}
	return fmt.Sprintf("the upgrade to %.12s was rolled back at %s: %s", r.SHA256, fault.Time(r.Changed), r.Why)
}
