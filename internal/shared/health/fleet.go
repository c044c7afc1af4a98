package health

import (
	"maps"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// minOverlap is how long two masters must both have served files that differ. One may just have fetched them sooner.
const minOverlap = 5 * time.Second

// Census counts the minions that should be there: the active ones.
type Census struct {
	Well      int `json:"well"`
	Degraded  int `json:"degraded"`
	Down      int `json:"down"`
	Unknown   int `json:"unknown"`
	Connected int `json:"connected" jsonschema:"Each counts once, however many connections it has."`
}

// All is their number.
func (c Census) All() int { return c.Well + c.Degraded + c.Down + c.Unknown }

// IsAlarming is false while at most a fifth of them are not well, as hosts are always rebooting somewhere.
func (c Census) IsAlarming() bool { return 5*(c.Down+c.Degraded) > c.All() }

// Add counts n more of a state.
func (c *Census) Add(state State, n int) { *c.field(state) += n }

// Of returns how many have a state.
func (c Census) Of(state State) int { return *c.field(state) }

func (c *Census) field(state State) *int {
	switch state {
	case Well:
		return &c.Well
	case Degraded:
		return &c.Degraded
	case Down:
		return &c.Down
	}
	return &c.Unknown
}

// Behind is Health.Behind for all of them.
func (c Census) Behind(path Health) Census {
	switch path.State {
	case Unknown:
		return Census{Unknown: c.All()}
	case Down:
		return Census{Down: c.All(), Connected: c.Connected}
	}
	return c
}

// Example is one minion that stands for those with its cause.
type Example struct {
	ID string
	Health
}

// Fleet is the facts about one fleet.
type Fleet struct {
	Manifest record.Manifest
	Centre   Health
	Masters  []Master

	Minions   Census
	Suspended int // further ones
	// Commonest has the commonest cause among the minions that are not well. Clone is any that is cloned.
	Commonest, Clone Example
	// Way is why the fleet's URLs lead to no gateway, although they once did. It is set only while most of those are away.
	Way error
	// OverQuota is a recent refusal for a quota.
	OverQuota error
}

// Path says whether a job would get from any master to a gateway.
func (f Fleet) Path() Health {
	name := f.Manifest.Fleet
	stale := f.Manifest.Fresh(time.Now())
	switch {
	case f.Manifest.State != "":
		return Of(Down, f.Manifest.State.Check(name))
	case !f.Centre.WouldRun():
		return f.Centre
	case stale != nil:
		return Of(Down, stale)
	case f.Manifest.ShutOut:
		return Of(Down, record.MessagesQuota.Exceeded(name))
	case !slices.ContainsFunc(f.Masters, Master.IsRunning):
		return f.withoutBridge()
	case slices.ContainsFunc(f.Masters, func(m Master) bool { return OfMaster(m).WouldRun() }):
		return Worst()
	}
	running := f.Masters[slices.IndexFunc(f.Masters, Master.IsRunning)]
	return nameMaster(running)
}

func (f Fleet) withoutBridge() Health {
	if len(f.Masters) == 0 {
		return ill(Down, fault.NoBridge, "start `saltgate bridge` beside a master", "it has no master")
	}
	h := nameMaster(slices.MaxFunc(f.Masters, func(a, b Master) int { return a.Heard.Compare(b.Heard) }))
	h.Cause = fault.NoBridge
	return h.About("no bridge is running")
}

func nameMaster(m Master) Health { return OfMaster(m).About("master %s", m.Member.Name.ID) }

// Judge returns the fleet's health.
func (f Fleet) Judge() Health {
	path := f.Path()
	isEmpty := f.Minions.All() == 0 && f.Manifest.State == ""
	switch {
	case isEmpty && f.Suspended > 0 && path.State != Unknown:
		const next = "`salt-key -a` or `saltgate ca restore` lets them back, and `saltgate ca revoke` ends them"
		return ill(Down, fault.AllSuspended, next, "each of its %d minion(s) is suspended", f.Suspended)
	case isEmpty && (len(f.Masters) == 0 || path.State == Well):
		return ill(Unknown, fault.NoMinion, "make a token with `saltgate ca token`, and join a host", "it has no minion yet")
	case path.State != Well:
		return path
	}
	return Worst(f.judgeMasters(), f.judgeFiles(), f.judgeClones(), f.judgeMinions(), f.judgeQuotas())
}

// judgeMasters is called only if one of them works.
func (f Fleet) judgeMasters() Health {
	var all []Health
	for _, m := range f.Masters {
		if m.isMissed() {
			all = append(all, nameMaster(m))
		}
	}
	worst := Worst(all...)
	if worst.State == Down {
		return worst.as(Degraded)
	}
	return worst
}

// FilesHint is the next step for masters whose files differ.
const FilesHint = "give them the same file_roots or gitfs_remotes, and hash_type; compare saltgate-files.txt in their cachedirs"

func (f Fleet) judgeFiles() Health {
	for i, a := range f.Masters {
		for _, b := range f.Masters[:i] {
			if haveDiffered(a, b) {
				return ill(Degraded, fault.FilesDiffer, FilesHint, "the masters %s and %s serve different files", b.Member.Name.ID, a.Member.Name.ID)
			}
		}
	}
	return Worst()
}

func haveDiffered(a, b Master) bool {
	sa, sb := a.Advert.Survey, b.Advert.Survey
	if !a.IsRunning() || !b.IsRunning() || sa.Digest == "" || sb.Digest == "" || sa.Digest == sb.Digest {
		return false
	}
	// Each bridge dates its survey by its own clock.
	here := func(m Master, there time.Time) time.Time { return m.Heard.Add(there.Sub(m.Advert.Time)) }
	return here(a, sa.To).Sub(here(b, sb.From)) >= minOverlap && here(b, sb.To).Sub(here(a, sa.From)) >= minOverlap
}

// judgeClones counts even one, as the second host may be a thief.
func (f Fleet) judgeClones() Health {
	if f.Clone.ID == "" {
		return Worst()
	}
	return f.Clone.About("minion %s", f.Clone.ID)
}

func (f Fleet) judgeMinions() Health {
	all, unwell := f.Minions.All(), f.Minions.Down+f.Minions.Degraded
	if !f.Minions.IsAlarming() {
		return Worst()
	}
	reason := f.Commonest.About("minion %s", f.Commonest.ID)
	if f.Way != nil {
		reason = Of(Down, f.Way)
	}
	reason.Since = time.Time{} // the fleet's trouble began with the last of them, not with the example
	if f.Minions.Down == all {
		return reason.as(Down).About("no minion can be commanded")
	}
	return reason.as(Degraded).About("%d of %d minions are not well", unwell, all)
}

func (f Fleet) judgeQuotas() Health {
	if f.OverQuota == nil {
		return Worst()
	}
	return Of(Degraded, f.OverQuota)
}

// Overall returns the health of an installation. A fleet that is empty or suspended counts only if there is no other.
func Overall(centre Health, fleets map[string]Health) Health {
	if !centre.WouldRun() {
		return centre
	}
	var inUse, unused []Health
	for _, name := range slices.Sorted(maps.Keys(fleets)) {
		h := fleets[name].About("fleet %s", name)
		if h.Cause == fault.NoMinion || h.Cause == fault.Suspended {
			unused = append(unused, h)
		} else {
			inUse = append(inUse, h)
		}
	}
	if len(inUse) == 0 {
		inUse = unused
	}
	worst := Worst(append([]Health{centre}, inUse...)...)
	if worst.State != Well {
		return worst
	}
	for _, h := range inUse { // all has been well since the last of them recovered
		if h.Since.After(worst.Since) {
			worst = h
		}
	}
	return worst
}
