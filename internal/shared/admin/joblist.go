package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// searchTime and maxExamined bound the work of one page. Each job that is examined costs a reading of its verdicts.
	searchTime  = 3 * time.Second
	maxExamined = 2000
	// examinedAtOnce is how many of those readings are under way together.
	examinedAtOnce = 8
	// wholeJID is the length of Salt's own.
	wholeJID = 20
)

// JobsRequest asks for a list of jobs. With a filter, a page may be short or empty and still have a next.
type JobsRequest struct {
	caapi.Query
	Fold     bool    `json:"fold,omitempty" jsonschema:"Leave out saltutil.find_job, and list the parts of a batch once."`
	Details  bool    `json:"details,omitempty" jsonschema:"Add the outcomes and, except for a viewer, the function."`
	JID      string  `json:"jid,omitempty" jsonschema:"A whole jid, or its start."`
	Minion   string  `json:"minion,omitempty" jsonschema:"Only the jobs for this minion, with only its outcome."`
	Outcome  Outcome `json:"outcome,omitempty" jsonschema:"Only the jobs in which a minion has this verdict, or failed."`
	Function string  `json:"function,omitempty" jsonschema:"A glob, like state.*. It is not for a viewer."`
}

func (r JobsRequest) hasFilter() bool { return r.Minion != "" || r.Outcome != "" || r.Function != "" }

func (r JobsRequest) check(functionOf Functions) error {
	_, badGlob := path.Match(r.Function, "")
	switch {
	case r.Limit < 1:
		return newMistake("pass --limit 1 or more", "a limit of %d shows nothing", r.Limit)
	case len(r.JID) > 255 || len(r.Minion) > 255:
		return newMistake("pass a shorter one", "no jid or id is that long")
	case r.Outcome != "" && !slices.Contains(Outcomes(), r.Outcome):
		return newMistake(fmt.Sprint("use one of ", Outcomes()), "%.40q is no outcome", r.Outcome)
	case badGlob != nil:
		return newMistake("write it like state.*", "%.80q is no glob", r.Function)
	case r.Function != "" && functionOf == nil:
		return newMistake("leave that filter out", "functions are for admins and operators, and need the CA")
	}
	return nil
}

// mayMatch goes by what the job's own entry says.
func (r JobsRequest) mayMatch(job Job, e bus.LedgerEntry) bool {
	isFolded := r.Fold && job.Polls != "" && job.JID != r.JID
	isForMinion := r.Minion == "" || e.Target == nil || e.Target.Matches(r.Minion, target.KeyOf(r.Minion))
	return !isFolded && isForMinion && strings.HasPrefix(job.JID, r.JID)
}

// Functions returns a job's function as JSON, or nil if the history does not have it.
type Functions func(ctx context.Context, fleet, jid string) (json.RawMessage, error)

// FunctionNames returns one, or those of a compound job.
func (j Job) FunctionNames() []string {
	var one string
	if json.Unmarshal(j.Function, &one) == nil {
		return []string{one}
	}
	var several []string
	_ = json.Unmarshal(j.Function, &several) // it may be unknown
	return several
}

// Title is what a list calls the job. It is empty if the function is unknown.
func (j Job) Title() string {
	if j.Doctor {
		return "saltgate doctor"
	}
	return strings.Join(j.FunctionNames(), ", ")
}

// listed is a job with the time at which it was stored, which is its place in the list.
type listed struct {
	Job
	stored  time.Time
	isShown bool
}

// List returns jobs of one fleet or of all, newest first, and without each minion's verdict. functionOf may be nil.
func (l *Ledger) List(ctx context.Context, r JobsRequest, functionOf Functions) (caapi.Page[Job], error) {
	page := caapi.Page[Job]{Items: []Job{}}
	before, err := parseCursor(r.Cursor, time.Time{})
	if err = cmp.Or(l.feed.checkFleet(r.Fleet), err, r.check(functionOf)); err != nil {
		return page, err
	}
	wanted := r.Limit
	if r.hasFilter() {
		wanted = maxExamined
	}
	jobs, hasMore, err := l.newest(ctx, r, before, wanted)
	if err != nil {
		return page, err
	}
	deadline := time.Now().Add(searchTime)
	for i, job := range jobs {
		if i%examinedAtOnce == 0 {
			err = l.examineAll(ctx, r, functionOf, jobs[i:min(i+examinedAtOnce, len(jobs))])
		}
		if err != nil {
			return page, err
		}
		if jobs[i].isShown {
			page.Items = append(page.Items, jobs[i].Job)
		}
		isLast := i == len(jobs)-1
		if isLast && !hasMore {
			break
		}
		if isLast || len(page.Items) == r.Limit || time.Now().After(deadline) {
			page.Next = cursorOf(job.stored)
			break
		}
	}
	return page, nil
}

// newest looks further and further back, so that the usual page reads only the end of a long ledger.
func (l *Ledger) newest(ctx context.Context, r JobsRequest, before time.Time, wanted int) (jobs []listed, hasMore bool, err error) {
	part := stretch{kind: bus.JobEntry, to: before}
	spans := []time.Duration{time.Minute, time.Hour, 24 * time.Hour, 0}
	if len(r.JID) >= wholeJID {
		part.jid, spans = r.JID, []time.Duration{0}
	}
	for _, span := range spans {
		part.from = time.Time{}
		if span > 0 {
			part.from = cmp.Or(before, time.Now()).Add(-span)
		}
		jobs, err = l.newestIn(ctx, r, part, wanted+1)
		if err != nil || len(jobs) > wanted {
			break
		}
	}
	hasMore = len(jobs) > wanted
	return jobs[:min(len(jobs), wanted)], hasMore, err
}

func (l *Ledger) newestIn(ctx context.Context, r JobsRequest, part stretch, wanted int) (jobs []listed, err error) {
	trim := func() {
		slices.SortFunc(jobs, func(a, b listed) int { return b.stored.Compare(a.stored) })
		if r.Fold {
			jobs = withoutRepeats(jobs)
		}
		jobs = jobs[:min(len(jobs), wanted)]
	}
	err = l.scan(ctx, r.Fleet, part, func(m bus.Stored, e bus.LedgerEntry) {
		if job := jobOf(m, e); r.mayMatch(job, e) {
			jobs = append(jobs, listed{Job: job, stored: m.Time})
		}
		if len(jobs) > 2*wanted {
			trim()
		}
	})
	trim()
	return jobs, err
}

func withoutRepeats(jobs []listed) []listed {
	seen := map[[2]string]bool{}
	return slices.DeleteFunc(jobs, func(job listed) bool {
		key := [2]string{job.Fleet, job.JID}
		isRepeat := seen[key]
		seen[key] = true
		return isRepeat
	})
}

func (l *Ledger) examineAll(ctx context.Context, r JobsRequest, functionOf Functions, jobs []listed) error {
	var readings errgroup.Group
	for i := range jobs {
		job := &jobs[i]
		job.isShown = true
		if r.Details || r.hasFilter() {
			readings.Go(func() error { return l.examine(ctx, r, functionOf, job) })
		}
	}
	return readings.Wait()
}

// examine fills the job in, and hides it unless it passes the filters.
func (l *Ledger) examine(ctx context.Context, r JobsRequest, functionOf Functions, job *listed) (err error) {
	if functionOf != nil {
		job.Function, err = l.functions.get(job.Job, "", func() (json.RawMessage, error) { return functionOf(ctx, job.Fleet, job.JID) })
	}
	isFunction := func(name string) bool {
		matches, _ := path.Match(r.Function, name) // the glob has been checked
		return matches
	}
	if r.Function != "" && !slices.ContainsFunc(job.FunctionNames(), isFunction) {
		job.isShown = false
		return err // without that filter, a history that cannot be read only leaves the function out
	}
	counted, err := l.counted.get(job.Job, r.Minion, func() (Job, error) { return l.count(ctx, job.Job, r.Minion) })
	if IsMistake(err) { // the ledger has just dropped it
		job.isShown = false
		return nil
	}
	job.Outcomes, job.Polled, job.Cancelled = counted.Outcomes, counted.Polled, counted.Cancelled
	job.isShown = (r.Minion == "" || len(job.Outcomes) > 0) && (r.Outcome == "" || job.Outcomes[r.Outcome] > 0)
	return err
}

// count returns the job with the outcomes of one minion, or of all.
func (l *Ledger) count(ctx context.Context, job Job, minion string) (Job, error) {
	whole, err := l.Job(ctx, job.Fleet, job.JID)
	if minion != "" {
		whole.Keep([]string{minion})
	}
	whole.Minions = nil
	return whole, err
}

// Keep drops the verdicts of all other minions.
func (j *Job) Keep(ids []string) {
	j.Minions = slices.DeleteFunc(j.Minions, func(v Verdict) bool { return !slices.Contains(ids, v.ID) })
	j.count()
}
