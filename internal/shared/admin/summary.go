package admin

import (
	"cmp"
	"iter"
	"strings"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// Summary is what a search needs of a minion.
type Summary struct {
	Fleet, ID string
	Shown     string
	Text, Why string // in lower case
}

// Shown is its health, unless it is meant to be out.
func (m Minion) Shown() string {
	return cmp.Or(m.standing(), string(m.Health.State))
}

// standing is empty for an active minion.
func (m Minion) standing() string {
	if m.State == "revoked" || m.State == "suspended" {
		return m.State
	}
	return ""
}

// Summary returns m's.
func (m Minion) Summary() Summary {
	fields := []string{m.ID, m.Fleet, m.State, m.Gateway, m.Address, m.Software, m.Salt, m.Notice, m.RolledBack}
	return Summary{m.Fleet, m.ID, m.Shown(), strings.ToLower(strings.Join(fields, " ")), strings.ToLower(m.Health.Why)}
}

// Summaries yields those of the minions that Minions does, of one fleet or of all. The loop must not call w.
func (w *Watch) Summaries(fleet string) iter.Seq[Summary] {
	return func(yield func(Summary) bool) {
		w.judge(fleet)
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, name := range w.feed.served(fleet) {
			f := w.review.fleets[name]
			if f != nil && !f.census.summarise(f.path, yield) {
				return
			}
		}
	}
}

// PrepareSummaries makes the first search as quick as later ones.
func (w *Watch) PrepareSummaries() {
	w.Summaries("")(func(Summary) bool { return true })
}

// InFull returns the minion of a summary, unless it has been forgotten since.
func (w *Watch) InFull(s Summary) (m Minion, isThere bool) {
	member := w.feed.roster.Member(identity.NewName(identity.Minion, s.Fleet, s.ID))
	if member.State == "" {
		return m, false
	}
	return w.feed.showMinion(member, w.pathOf(s.Fleet)), true
}

// keptSummary leaves out the fleet's path to its masters, so that it outlasts a change of that.
type keptSummary struct {
	isListed  bool
	standing  string
	state     health.State
	text, why string
}

// summarise keeps each summary until there is news of its minion, as looking 60,000 up takes a tenth of a second.
func (c *census) summarise(path health.Health, yield func(Summary) bool) (goesOn bool) {
	path.Why = strings.ToLower(path.Why)
	for _, id := range c.ids() {
		m := c.minions.Get(id)
		if m.summary == nil {
			m.summary = c.summaryOf(id)
		}
		kept := m.summary
		h := health.Health{State: kept.state, Why: kept.why}.Behind(path)
		if kept.isListed && !yield(Summary{c.fleet, id, cmp.Or(kept.standing, string(h.State)), kept.text, h.Why}) {
			return false
		}
	}
	return true
}

func (c *census) summaryOf(id string) *keptSummary {
	member := c.feed.roster.Member(c.name(id))
	m := c.feed.showMinion(member, health.Health{State: health.Well})
	s := m.Summary()
	return &keptSummary{MinionsRequest{}.lists(member), m.standing(), m.Health.State, s.Text, s.Why}
}
