package admin

import (
	"cmp"
	"iter"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// Minion is one minion's standing and presence.
type Minion struct {
	ID       string    `json:"id"`
	Fleet    string    `json:"fleet"`
	State    string    `json:"state"` // connected, disconnected, never-seen, suspended or revoked
	Gateway  string    `json:"gateway,omitempty"`
	Address  string    `json:"address,omitempty"`
	Software string    `json:"shim_version,omitempty"`
	Salt     string    `json:"salt_version,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	LastSeen time.Time `json:"last_seen,omitzero"`
	Why      string    `json:"why,omitempty"`    // it left
	Clones   []string  `json:"clones,omitempty"` // the addresses of the hosts that share its identity

	MinionDown bool `json:"minion_down,omitempty"` // its shim is connected, and has no daemon

	Skew   float64 `json:"clock_skew_seconds,omitempty"` // how far its clock is ahead
	Notice string  `json:"notice,omitempty"`             // what its shim says of the host

	RolledBack string `json:"rolled_back,omitempty" jsonschema:"When and why its shim's latest upgrade was rolled back."`

	Health health.Health `json:"health" jsonschema:"It is down also if no master could command it."`
}

// Note is what a person should know of the minion.
func (m Minion) Note() string {
	switch {
	case len(m.Clones) > 0:
		return "CLONED: " + strings.Join(m.Clones, " ") + "; jobs go to " + m.Address
	case m.MinionDown:
		return "its salt-minion is not running, or is frozen"
	case m.Notice != "":
		return m.Notice
	case m.Skew != 0:
		return "its clock is " + timespan.Skew(time.Duration(m.Skew*float64(time.Second)))
	}
	return cmp.Or(m.Why, m.Health.Why, m.RolledBack)
}

// Minions yields those that match, in order. The zero request matches all but those that were removed or have left.
func (w *Watch) Minions(r MinionsRequest) iter.Seq[Minion] {
	return func(yield func(Minion) bool) {
		w.judge(r.Fleet)
		for _, fleet := range w.feed.served(r.Fleet) {
			ids, path := w.minionsOf(fleet), w.pathOf(fleet)
			if r.ID != "" {
				ids = []string{r.ID}
			}
			for _, id := range ids {
				member := w.feed.roster.Member(identity.NewName(identity.Minion, fleet, id))
				if r.lists(member) && !yield(w.feed.showMinion(member, path)) {
					return
				}
			}
		}
	}
}

func (r MinionsRequest) lists(m record.Member) bool { return m.State != "" && (m.Exit == "" || r.All) }

func (w *Watch) minionsOf(fleet string) (ids []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if f := w.review.fleets[fleet]; f != nil { // or it has been made this moment
		ids = f.census.ids()
	}
	return ids
}

func (w *Watch) pathOf(fleet string) (path health.Health) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if f := w.review.fleets[fleet]; f != nil {
		path = f.path
	}
	return path
}

func (f *feed) showMinion(member record.Member, path health.Health) Minion {
	p := f.presenceOf(member)
	m := Minion{
		ID: member.Name.ID, Fleet: member.Name.Fleet, State: "disconnected", Gateway: p.Gateway, Address: p.Address,
		Software: p.Software, Salt: p.Salt, Since: timespan.Plain(p.Since), LastSeen: timespan.Plain(p.LastSeen),
		Why: p.Why, Clones: p.Clones, RolledBack: p.RolledBack,
		Health: f.judge(member, p).Behind(path),
	}
	switch {
	case p.Connected:
		m.State, m.MinionDown, m.Skew, m.Notice = "connected", p.MinionDown, p.Skew.Seconds(), p.Notice
	case member.State != record.Active:
		m.State, m.Why = string(member.State), cmp.Or(member.Reason, m.Why)
	case p.LastSeen.IsZero():
		m.State = "never-seen"
	}
	return m
}
