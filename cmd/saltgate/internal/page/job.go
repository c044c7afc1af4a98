package page

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// maxOutput is how much of one failure is shown.
const maxOutput = 4000

type verdict struct {
	admin.Verdict
	Output string
}

func (v verdict) state() string                 { return string(v.Outcome()) }
func (v verdict) appendText(text []byte) []byte { return append(text, strings.ToLower(v.ID)...) }

type jobView struct {
	admin.Job
	List     list[verdict]
	NoOutput problem
}

func (v *visit) showJob(ctx context.Context) {
	if err := v.cannotSee(); err != nil {
		v.showUnavailable(err)
		return
	}
	job, err := v.source.Job(ctx, v.fleet().Fleet, v.query.Get("jid"))
	switch {
	case admin.IsMistake(err):
		v.showMissing(err)
		return
	case err != nil:
		v.showUnavailable(err)
		return
	}
	view := jobView{Job: job, List: search(worstFirst(job.Minions), v.query)}
	if seesResults(v.reader) {
		view.Function = v.functionOf(ctx, job)
		view.NoOutput = problemOf(v.addOutput(ctx, job, view.List.Rows))
	}
	show(v, http.StatusOK, "job", "Job "+job.JID, view)
}

func worstFirst(all []admin.Verdict) iter.Seq[verdict] {
	return func(yield func(verdict) bool) {
		for _, outcome := range admin.Outcomes() {
			for _, v := range all {
				if v.Outcome() == outcome && !yield(verdict{Verdict: v}) {
					return
				}
			}
		}
	}
}

func (v *visit) functionOf(ctx context.Context, job admin.Job) json.RawMessage {
	listed, _ := v.listJobs(ctx, admin.JobsRequest{JID: job.JID}, job.Fleet, 1) // without the CA it stays unknown
	if len(listed.Items) == 0 || listed.Items[0].JID != job.JID {
		return nil
	}
	return listed.Items[0].Function
}

// addOutput gives the failures on this screen theirs. The CA audits each reading, so one is kept for the refreshes that follow.
func (v *visit) addOutput(ctx context.Context, job admin.Job, rows []verdict) error {
	request := admin.ResultsRequest{For: v.reader.String()}
	request.Fleet, request.JID = job.Fleet, job.JID
	for _, row := range rows {
		if row.Outcome() == admin.Failed {
			request.Minions = append(request.Minions, row.ID)
		}
	}
	if len(request.Minions) == 0 {
		return nil
	}
	outputs, err := v.failures.get(fmt.Sprintf("%q %q %q %q", request.For, job.Fleet, job.Issued, request.Minions), 10*time.Minute, func() (map[string]string, error) {
		return v.readOutputs(ctx, request)
	})
	for i := range rows {
		rows[i].Output = outputs[rows[i].ID]
	}
	return err
}

func (v *visit) readOutputs(ctx context.Context, request admin.ResultsRequest) (map[string]string, error) {
	job, err := v.source.Results(ctx, request)
	if err != nil || job.NoReturns != "" {
		return nil, cmp.Or(err, errors.New(job.NoReturns))
	}
	outputs := map[string]string{}
	for _, m := range job.Minions {
		if m.TooLarge {
			outputs[m.ID] = "It is too large. Use salt-run jobs.lookup_jid."
		} else if m.Return != nil {
			outputs[m.ID] = outputOf(m.Return)
		}
	}
	if len(outputs) == 0 {
		return nil, fault.New("its master may have a job cache of its own, or keep jobs for less long", "the fleet's history does not have it")
	}
	return outputs, nil
}

// outputOf puts a return into words. Of a state run it has only the states that failed.
func outputOf(result json.RawMessage) string {
	text := failedStates(result)
	if text == "" {
		text = plainText(result)
	}
	if len(text) > maxOutput {
		text = strings.ToValidUTF8(text[:maxOutput], "") + "\n... `saltgate jobs JID --json` has all of it."
	}
	return text
}

// plainText indents only a small value, as a deep one grows with the square of its size.
func plainText(value json.RawMessage) string {
	var text string
	var indented bytes.Buffer
	switch {
	case json.Unmarshal(value, &text) == nil:
		return text
	case len(value) > maxOutput:
		return string(value)
	}
	_ = json.Indent(&indented, value, "", "  ") // the CA has written it
	return indented.String()
}

func failedStates(result json.RawMessage) string {
	type state struct {
		Result  *bool           `json:"result"`
		Comment json.RawMessage `json:"comment"`
		Changes json.RawMessage `json:"changes"`
		Order   float64         `json:"__run_num__"`
	}
	var states map[string]state
	if json.Unmarshal(result, &states) != nil {
		return ""
	}
	var text strings.Builder
	inOrder := func(a, b string) int { return cmp.Compare(states[a].Order, states[b].Order) }
	for _, key := range slices.SortedFunc(maps.Keys(states), inOrder) {
		s, parts := states[key], strings.Split(key, "_|-") // module, id, name and function
		if len(parts) != 4 || s.Result == nil || *s.Result || text.Len() > maxOutput {
			continue
		}
		fmt.Fprintf(&text, "%s (%s.%s): %s\n", parts[1], parts[0], parts[3], plainText(s.Comment))
		if len(s.Changes) > len("{}") { // which is where a command's own output is
			fmt.Fprintln(&text, plainText(s.Changes))
		}
	}
	return text.String()
}
