// Package doctor is the report of a walk along the path, which ends at the first fault.
package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Step is one stretch of the path.
type Step string

// The steps from a minion's host.
const (
	Configuration Step = "configuration"
	Minion        Step = "minion"
	Clock         Step = "clock"
	DNS           Step = "dns"
	Route         Step = "route"
	Proxy         Step = "proxy"
	TCP           Step = "tcp"
	TLS           Step = "tls"
	Upgrade       Step = "upgrade"
	Identity      Step = "identity"
	NATS          Step = "nats"
	Bridge        Step = "bridge"
	Master        Step = "master"
)

// The further steps at the centre.
const (
	CA       Step = "ca"
	Gateways Step = "gateways"
	Bridges  Step = "bridges"
	Masters  Step = "masters"
	Files    Step = "files"
	URL      Step = "url"
	Minions  Step = "minions"
	Job      Step = "job"
	Idle     Step = "idle"
)

type stretch struct {
	step   Step
	causes []fault.Cause
}

// path is the way from a minion's host, with the causes that each step can have.
var path = []stretch{
	{Configuration, []fault.Cause{fault.NotJoined, fault.MinionConfig}},
	{Minion, []fault.Cause{fault.ShimStopped, fault.MinionStopped}},
	{Clock, []fault.Cause{fault.Clock}},
	{DNS, []fault.Cause{fault.DNS}},
	{Route, []fault.Cause{fault.NoRoute, fault.Source, fault.WrongInterface}},
	{Proxy, []fault.Cause{fault.ProxyUnreachable, fault.ProxyAuth, fault.ProxyRefused}},
	{TCP, []fault.Cause{fault.Refused, fault.Timeout}},
	{TLS, []fault.Cause{fault.TLS, fault.MTU, fault.Stalled}},
	{Upgrade, []fault.Cause{fault.UpgradeStripped, fault.NotGateway, fault.Redirected, fault.NoGateway}},
	{Identity, []fault.Cause{fault.Foreign, fault.Revoked, fault.Suspended, fault.NotOnRoster, fault.Expired}},
	{NATS, []fault.Cause{fault.GatewayNATS}},
	{Bridge, []fault.Cause{fault.NoBridge, fault.Manifest}},
	{Master, []fault.Cause{fault.MasterDown, fault.MasterNotReady}},
}

// Finding is what one step showed.
type Finding struct {
	Step     Step        `json:"step"`
	OK       bool        `json:"ok"`
	Evidence string      `json:"evidence"`
	Cause    fault.Cause `json:"cause,omitempty"`
	Fix      string      `json:"fix,omitempty"`
	Hops     []Hop       `json:"hops,omitempty"`
}

// Hop is one stretch of a job's way.
type Hop struct {
	Name   string  `json:"hop" jsonschema:"bridge, master, nats, gateway, shim, minion or return."`
	OK     bool    `json:"ok"`
	Millis float64 `json:"ms" jsonschema:"Of one that has failed, how long it was waited for."`
}

// Report is a walk. The zero Report is one that has not begun.
type Report struct {
	Healthy bool        `json:"healthy"`
	Cause   fault.Cause `json:"cause,omitempty"`
	Steps   []Finding   `json:"steps"`
}

// Pass adds a step that showed no fault.
func (r *Report) Pass(step Step, evidence string) {
	r.Healthy, r.Steps = true, append(r.Steps, Finding{Step: step, OK: true, Evidence: evidence})
}

// Passf is Pass with a format.
func (r *Report) Passf(step Step, format string, args ...any) {
	r.Pass(step, fmt.Sprintf(format, args...))
}

// Fail ends the walk at step.
func (r *Report) Fail(step Step, err error) {
	r.Healthy, r.Cause = false, fault.CauseOf(err)
	r.Steps = append(r.Steps, Finding{Step: step, Evidence: err.Error(), Cause: r.Cause, Fix: fault.Hint(err)})
}

// FailOnPath ends a walk from a minion's host at the step that err's cause belongs
// to. A fault may show late, so the steps from that one on are taken back.
func (r *Report) FailOnPath(err error) {
	at := max(0, slices.IndexFunc(path, func(s stretch) bool { return slices.Contains(s.causes, fault.CauseOf(err)) }))
	r.Steps = slices.DeleteFunc(r.Steps, func(f Finding) bool {
		return slices.ContainsFunc(path[at:], func(s stretch) bool { return s.step == f.Step })
	})
	r.Fail(path[at].step, err)
}

// Status is the exit status: 0, or where the fault lies, or 1 if that is unknown.
func (r Report) Status() int {
	if r.Healthy {
		return 0
	}
	return cmp.Or(int(r.Cause.Place()), 1)
}

// Print writes the report for a person, with each text passed through clean.
func (r Report) Print(w io.Writer, clean func(string) string) {
	r.PrintSteps(w, clean)
	if r.Healthy {
		fmt.Fprintln(w, "\nNo fault was found.")
	}
}

// PrintSteps is Print with no verdict.
func (r Report) PrintSteps(w io.Writer, clean func(string) string) {
	for _, f := range r.Steps {
		if f.OK {
			fmt.Fprintf(w, "ok     %-14s%s\n", f.Step, clean(f.Evidence))
			continue
		}
		fmt.Fprintf(w, "FAULT  %-14s%s\n\ncause: %s\nfix:   %s\n", f.Step, clean(f.Evidence), cmp.Or(f.Cause, "unknown"), clean(f.Fix))
	}
}
