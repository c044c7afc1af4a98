package page

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// failed sets apart the returns with a retcode.
const failed = "failed"

var outcomes = []string{
	string(message.Returned),
	failed,
	string(message.Delivered),
	string(message.Waiting),
	string(message.Expired),
	string(message.Unsent),
	string(message.Cancelled),
	string(message.Unknown),
}

type verdict struct{ admin.Verdict }

// Outcome is the verdict, or failed.
func (v verdict) Outcome() string {
	if v.Retcode != nil && *v.Retcode != 0 {
		return failed
	}
	return string(v.Verdict.Verdict)
}

func (v verdict) state() string    { return v.Outcome() }
func (v verdict) haystack() string { return strings.ToLower(v.ID) }

// tallied is a job with the number of each verdict.
type tallied struct {
	admin.Job
	Bars    []bar
	Counted time.Time // zero until it has been
}

// bar is one verdict's part of a hundred.
type bar struct {
	stateCount
	From, Width string
}

func tallyOf(job admin.Job) tallied {
	counts, done := map[string]int{}, 0
	for _, v := range job.Minions {
		counts[verdict{v}.Outcome()]++
	}
	t := tallied{Job: job, Counted: time.Now()}
	percent := func(n int) string { return fmt.Sprintf("%.2f", 100*float64(n)/float64(len(job.Minions))) }
	for _, name := range outcomes {
		if n := counts[name]; n > 0 {
			t.Bars, done = append(t.Bars, bar{stateCount{name, n}, percent(done), percent(n)}), done+n
		}
	}
	t.Minions = nil
	return t
}

// verdicts keeps the counts of the recent jobs. To count a job of a large fleet is
// slow, so an older one is counted less often, and a reader waits for only so many.
type verdicts struct {
	mu   sync.Mutex
	jobs []tallied
}

func (v *verdicts) recent(ctx context.Context, source Source) (now []tallied) {
	const budget = time.Second
	v.mu.Lock()
	defer v.mu.Unlock()
	began := time.Now()
	for _, job := range source.Jobs() {
		t := tallied{Job: job}
		if i := slices.IndexFunc(v.jobs, func(old tallied) bool { return old.JID == job.JID && old.Fleet == job.Fleet }); i >= 0 {
			t = v.jobs[i]
		}
		if due := min(max(time.Since(job.Issued)/10, freshFor), time.Minute); time.Since(t.Counted) >= due && time.Since(began) < budget {
			if whole, err := source.Job(ctx, job.Fleet, job.JID); err == nil {
				t = tallyOf(whole)
			}
		}
		now = append(now, t)
	}
	v.jobs = now
	return now
}

type jobView struct {
	Job           tallied
	List          list[verdict]
	Problem, Hint string
}

func (p *Page) showJob(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	query := r.URL.Query()
	job, err := p.source.Job(ctx, query.Get("fleet"), query.Get("jid"))
	if err != nil {
		show(p, w, http.StatusNotFound, "job", "Job", jobView{Problem: err.Error(), Hint: fault.Hint(err)})
		return
	}
	rows := make([]verdict, len(job.Minions))
	for i, v := range job.Minions {
		rows[i] = verdict{v}
	}
	show(p, w, http.StatusOK, "job", "Job "+job.JID, jobView{Job: tallyOf(job), List: search(rows, query)})
}
