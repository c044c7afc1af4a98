package chaos

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// The checker shares no code with the product. It sees what the minions and
// masters saw, what entered the job stream, what was done to the processes, and what `saltgate jobs` claims.

type rule string

const (
	ranTwice      rule = "a job was handed over twice"
	ranLate       rule = "a job was handed over after its expiry"
	outOfOrder    rule = "a job overtook an earlier one of its master"
	neverQueued   rule = "a job was not queued, although its master and bridge were running"
	missedJob     rule = "a job never reached a minion that could be reached"
	wrongVerdict  rule = "a verdict is missing or untrue"
	lostReturn    rule = "a return that a shim acknowledged reached no master"
	repeatedTaken rule = "a return was taken twice, and no bridge or master died holding it"
)

const (
	// readDelay allows for the time between one process's write and another's read.
	readDelay = time.Second
	// A job can be lost before it is queued while a bridge starts, or if it is
	// killed while it holds the job through a NATS election, or several.
	restartTime = 10 * time.Second
	holdTime    = 15 * time.Second
)

type pair struct{ minion, jid string }

type job struct {
	jid, master        string
	targets            []string
	published, expires time.Time // by the test's own clock and plan
	queued             bool
	issued             time.Time // the product's word, used only for the order
	verdicts           map[string]string
}

type taking struct {
	master string
	at     time.Time
}

// fault is a time in which a minion's shim, or a master or its bridge, was out.
type fault struct {
	victim   string
	killed   bool
	from, to time.Time
}

type record struct {
	jobs   []job
	handed map[pair][]time.Time
	acked  map[pair]bool
	taken  map[pair][]taking
	faults []fault
}

type violation struct {
	rule
	pair
	detail string
}

func (v violation) String() string {
	return fmt.Sprintf("%s: %s, job %s %s", v.rule, v.minion, v.jid, v.detail)
}

type judgement struct {
	violations []violation
	summary    string
}

func (j judgement) count(r rule) int {
	return len(slices.DeleteFunc(slices.Clone(j.violations), func(v violation) bool { return v.rule != r }))
}

// out returns how long victim was out between from and to, and if it was killed.
func (r record) out(victim string, from, to time.Time) (total time.Duration, killed bool) {
	for _, f := range r.faults {
		if f.victim == victim && f.to.After(from) && f.from.Before(to) {
			total += min(f.to.Sub(f.from), f.to.Sub(from), to.Sub(f.from), to.Sub(from))
			killed = killed || f.killed
		}
	}
	return total, killed
}

// anyNode is the victim of every fault of a NATS node.
const anyNode = "nats"

func (r record) heldUntil(published time.Time) time.Time {
	until := published.Add(holdTime)
	for _, f := range r.faults { // those of NATS come one at a time, so in order
		if f.victim == anyNode && f.from.Before(until) && f.to.After(published.Add(-holdTime)) {
			until = f.to.Add(holdTime)
		}
	}
	return until
}

func (r record) judge() (j judgement) {
	broke := func(rule rule, p pair, format string, args ...any) {
		j.violations = append(j.violations, violation{rule, p, fmt.Sprintf(format, args...)})
	}
	queued, verdicts, latest := 0, map[string]int{}, map[pair]time.Time{}
	for _, job := range slices.SortedFunc(slices.Values(r.jobs), func(a, b job) int { return a.issued.Compare(b.issued) }) {
		if job.queued {
			queued++
		} else if out, _ := r.out(job.master, job.published.Add(-restartTime), r.heldUntil(job.published)); out == 0 {
			broke(neverQueued, pair{job.master, job.jid}, "")
		}
		for _, minion := range job.targets {
			p, from := pair{minion, job.jid}, pair{minion, job.master}
			if times := r.handed[p]; len(times) > 0 && job.queued {
				if times[0].Before(latest[from]) {
					broke(outOfOrder, p, "")
				}
				latest[from] = times[0]
				if times[0].After(job.expires.Add(readDelay)) {
					broke(ranLate, p, "by %s", times[0].Sub(job.expires))
				}
			}
			if job.queued || len(r.handed[p]) > 0 {
				verdicts[job.verdicts[minion]]++
				r.judgeVerdict(job, p, broke)
			}
		}
	}
	for p, times := range r.handed {
		if len(times) > 1 {
			broke(ranTwice, p, "at %v", times)
		}
	}
	for p := range r.acked {
		if len(r.taken[p]) == 0 {
			broke(lostReturn, p, "")
		}
	}
	if queued < len(r.jobs)*3/4 || len(r.handed) == 0 {
		broke(neverQueued, pair{}, "only %d of %d were, so the run shows little", queued, len(r.jobs))
	}
	repeats := 0
	for p, takings := range r.taken {
		for i := range takings[1:] {
			repeats++
			first, second := takings[i], takings[i+1]
			// One that thaws still takes what it held, so it may be the later of the two.
			firstOut, _ := r.out(first.master, first.at.Add(-readDelay), second.at)
			secondOut, _ := r.out(second.master, first.at, second.at)
			if firstOut+secondOut == 0 {
				broke(repeatedTaken, p, "%v", takings)
			}
		}
	}
	j.summary = fmt.Sprintf(
		"%d jobs published, %d of them queued; %d hand-overs; verdicts %v; %d returns acknowledged, %d taken, %d repeats; %d violations",
		len(r.jobs), queued, len(r.handed), verdicts, len(r.acked), len(r.taken), repeats, len(j.violations),
	)
	return j
}

func (r record) judgeVerdict(job job, p pair, broke func(rule, pair, string, ...any)) {
	verdict := job.verdicts[p.minion]
	away, killed := r.out(p.minion, job.published, job.expires)
	handed, taken := len(r.handed[p]) > 0, len(r.taken[p]) > 0
	reachable := away < job.expires.Sub(job.published)/4
	switch {
	case taken && verdict == "returned":
	case verdict == "unknown" && killed && !taken:
	case handed && verdict == "delivered" && !taken:
	case !handed && reachable && (verdict == "expired" || verdict == "unknown"):
		broke(missedJob, p, "although its shim was out for only %s; its verdict is %q", away, verdict)
	case handed || verdict != "expired":
		broke(wrongVerdict, p, "is %q, with %d hand-overs and %d returns", verdict, len(r.handed[p]), len(r.taken[p]))
	}
}

func TestCheckerNamesEachViolation(t *testing.T) {
	at := func(seconds int) time.Time { return time.Unix(int64(seconds), 0) }
	one, two := pair{"m", "1"}, pair{"m", "2"}
	never := func(r *record, verdict string) {
		delete(r.handed, two)
		delete(r.acked, two)
		delete(r.taken, two)
		r.jobs[1].verdicts["m"] = verdict
	}
	for name, c := range map[string]struct {
		change func(*record)
		want   rule
	}{
		"sound":   {func(*record) {}, ""},
		"twice":   {func(r *record) { r.handed[one] = append(r.handed[one], at(5)) }, ranTwice},
		"late":    {func(r *record) { r.handed[two] = []time.Time{at(70)} }, ranLate},
		"order":   {func(r *record) { r.handed[one] = []time.Time{at(9)} }, outOfOrder},
		"missed":  {func(r *record) { never(r, "expired") }, missedJob},
		"dropped": {func(r *record) { never(r, ""); r.jobs[1].queued = false }, neverQueued},
		"away":    {func(r *record) { never(r, "expired"); r.faults = []fault{{"m", true, at(0), at(70)}} }, ""},
		"silent":  {func(r *record) { never(r, "") }, wrongVerdict},
		"untrue":  {func(r *record) { never(r, "delivered") }, wrongVerdict},
		"unknown": {func(r *record) { never(r, "unknown") }, missedJob},
		"lost":    {func(r *record) { delete(r.taken, two); r.jobs[1].verdicts["m"] = "delivered" }, lostReturn},
		"repeat":  {func(r *record) { r.taken[one] = append(r.taken[one], taking{"b", at(30)}) }, repeatedTaken},
		"excused": {func(r *record) {
			r.taken[one], r.faults = append(r.taken[one], taking{"b", at(30)}), []fault{{"a", true, at(3), at(40)}}
		}, ""},
	} {
		r := record{
			jobs: []job{
				{"1", "a", []string{"m"}, at(0), at(60), true, at(0), map[string]string{"m": "returned"}},
				{"2", "a", []string{"m"}, at(1), at(61), true, at(1), map[string]string{"m": "returned"}},
			},
			handed: map[pair][]time.Time{one: {at(1)}, two: {at(2)}},
			acked:  map[pair]bool{one: true, two: true},
			taken:  map[pair][]taking{one: {{"a", at(3)}}, two: {{"a", at(4)}}},
		}
		c.change(&r)
		if j := r.judge(); len(j.violations) != j.count(c.want) || (c.want == "") != (len(j.violations) == 0) {
			t.Errorf("%s: want %q, got %v", name, c.want, j.violations)
		}
	}
}
