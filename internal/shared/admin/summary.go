package admin

import (
	"iter"
	"strings"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// Summary is what a search needs of a minion.
type Summary struct {
	Fleet, ID string
	Shown     string
	Text      string // in lower case
}

// Shown is its health, unless it is meant to be out.
func (m Minion) Shown() string {
	if m.State == "revoked" || m.State == "suspended" {
		return m.State
	}
	return string(m.Health.State)
}

// Summary returns m's.
func (m Minion) Summary() Summary {
	fields := []string{m.ID, m.Fleet, m.State, m.Gateway, m.Address, m.Software, m.Salt, m.Notice, m.RolledBack, m.Health.Why}
	return Summary{m.Fleet, m.ID, m.Shown(), strings.ToLower(strings.Join(fields, " "))}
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

// InFull returns the minion of a summary, unless it has been forgotten since.
func (w *Watch) InFull(s Summary) (m Minion, isThere bool) {
	member := w.feed.roster.Member(identity.NewName(identity.Minion, s.Fleet, s.ID))
	if member.State == "" {
		return m, false
	}
	_, path := w.minionsOf(s.Fleet)
	return w.feed.showMinion(member, path), true
}

// summarise keeps each summary until there is news of its minion, as looking 60,000 up takes a tenth of a second.
func (c *census) summarise(path health.Health, yield func(Summary) bool) (goesOn bool) {
	ids := c.ids()
	mayKeep := path.State != health.Unknown && path.WouldRun() // or the path's health is each minion's
	if c.summaries == nil || !mayKeep {
		c.summaries = make([]keptSummary, len(ids))
	}
	for i, id := range ids {
		kept := c.summaries[i]
		if !kept.isKnown {
			kept = c.summaryOf(id, path)
		}
		if mayKeep {
			c.summaries[i] = kept
		}
		if kept.text != "" && !yield(Summary{c.fleet, id, kept.shown, kept.text}) {
			return false
		}
	}
	return true
}

// keptSummary has no text if its minion is not listed.
type keptSummary struct {
	isKnown     bool
	shown, text string
}

func (c *census) summaryOf(id string, path health.Health) keptSummary {
	member := c.feed.roster.Member(c.name(id))
	if member.State == "" || member.Exit != "" {
		return keptSummary{isKnown: true}
	}
	s := c.feed.showMinion(member, path).Summary()
	return keptSummary{true, s.Shown, s.Text}
}
