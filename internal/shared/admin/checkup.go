package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// Checkup is the part of the doctor's walk that goes by the CA's answers. It finds no fault that they do not show, until it
// tries a job.
type Checkup struct {
	CA     caapi.Client
	Fleet  string        // or all
	Minion string        // or any
	Wait   time.Duration // for the masters to hash their files

	Status      Status
	named       Minion
	filesDiffer error
}

// Begin reads the status. It fails if there is no such fleet or minion.
func (c *Checkup) Begin(ctx context.Context) (err error) {
	if c.Minion != "" {
		if err := c.findMinion(ctx); err != nil {
			return err
		}
	}
	c.Status, err = GetStatus.Call(ctx, c.CA, caapi.InFleet{Fleet: c.Fleet})
	return err
}

func (c *Checkup) findMinion(ctx context.Context) error {
	found, err := ListMinions.Call(ctx, c.CA, MinionsRequest{Query: caapi.Query{InFleet: caapi.InFleet{Fleet: c.Fleet}}, ID: c.Minion})
	switch {
	case err != nil:
		return err
	case len(found.Items) == 0:
		return fault.New("see `saltgate minions`", "there is no minion %.80q", c.Minion)
	case len(found.Items) > 1:
		return fault.New("add --fleet", "%d fleets have a minion %.80q", len(found.Items), c.Minion)
	}
	c.named, c.Fleet = found.Items[0], found.Items[0].Fleet
	return nil
}

// fleets leaves out those that are suspended, unless one was named.
func (c *Checkup) fleets() []Fleet {
	isOff := func(f Fleet) bool { return f.Health.Cause == fault.Suspended && len(c.Status.Fleets) > 1 }
	return slices.DeleteFunc(slices.Clone(c.Status.Fleets), isOff)
}

// ExamineCentre adds a step for each part of the centre, up to the first fault.
func (c *Checkup) ExamineCentre(ctx context.Context, r *doctor.Report) {
	if centre := c.Status.Centre; !centre.WouldRun() && centre.Cause != fault.NoGateway {
		r.Steps = slices.DeleteFunc(r.Steps, func(f doctor.Finding) bool { return f.Step == doctor.NATS })
		r.Fail(doctor.NATS, fault.NATSDown.Wrap(centre.Err()))
		return
	}
	for _, check := range []struct {
		step doctor.Step
		run  func() (string, error)
	}{
		{doctor.Gateways, c.examineGateways},
		{doctor.Bridges, c.examineBridges},
		{doctor.Masters, c.examineMasters},
		{doctor.Files, func() (string, error) { return c.compareFiles(ctx) }},
	} {
		evidence, err := check.run()
		if fault.CauseOf(err) == fault.FilesDiffer {
			c.filesDiffer = err
			return
		}
		if err != nil {
			r.Fail(check.step, err)
			return
		}
		r.Pass(check.step, evidence)
	}
}

// End adds the fault that stops no job, and so has been kept until the jobs were tried.
func (c *Checkup) End(r *doctor.Report) {
	if c.filesDiffer != nil {
		r.Fail(doctor.Files, c.filesDiffer)
	}
}

func (c *Checkup) examineGateways() (string, error) {
	var running, ready, connections int
	for _, g := range c.Status.Gateways {
		connections += g.Connections
		if g.Running {
			running++
		}
		if g.Ready {
			ready++
		}
	}
	evidence := fmt.Sprintf("%d on the roster, %d running, %d ready", len(c.Status.Gateways), running, ready)
	if centre := c.Status.Centre; !centre.WouldRun() {
		return "", centre.About("%s", evidence).Err()
	}
	return fmt.Sprintf("%s, with %d connection(s)", evidence, connections), nil
}

func (c *Checkup) examineBridges() (string, error) {
	running := 0
	for _, b := range c.Status.Bridges {
		if b.Running && b.Health.Cause == fault.Clock {
			return "", b.Health.About("the bridge of master %s", b.ID).Err()
		}
		if b.Running {
			running++
		}
	}
	for _, f := range c.fleets() {
		isInUse := f.Minions.All() > 0 || f.Path.Cause != fault.NoBridge
		isAboutMasters := slices.ContainsFunc(c.Status.Bridges, func(b Bridge) bool {
			return b.Fleet == f.Name && b.Running && b.Health.Cause == f.Path.Cause && f.Path.Cause != fault.Manifest
		})
		if !f.Path.WouldRun() && isInUse && !isAboutMasters {
			return "", f.Path.About("fleet %s", f.Name).Err()
		}
	}
	if running == 0 {
		return "", fault.NoBridge.New("start `saltgate bridge` beside a master, or see its log", "no bridge is running")
	}
	return fmt.Sprintf("%d on the roster, %d running", len(c.Status.Bridges), running), nil
}

func (c *Checkup) examineMasters() (string, error) {
	ready, notices := 0, ""
	for _, b := range c.Status.Bridges {
		if b.Notice != "" {
			notices += fmt.Sprintf("; master %s of fleet %s: %.300s", b.ID, b.Fleet, b.Notice)
		}
		switch {
		case !b.Running:
		case !b.Ready || !b.Health.WouldRun():
			return "", b.Health.About("master %s of fleet %s", b.ID, b.Fleet).Err()
		default:
			ready++
		}
	}
	return fmt.Sprintf("each running bridge has a master that is ready: %d in all%s", ready, notices), nil
}

// TryJobs has each master publish one, and adds a step for each minion that it was for, up to the first fault.
// It returns an error if the CA would not try.
func (c *Checkup) TryJobs(ctx context.Context, r *doctor.Report) error {
	var inUse []Fleet
	var minions health.Census
	for _, f := range c.fleets() {
		if f.Minions.All() == 0 && f.Health.Cause != fault.AllSuspended {
			continue
		}
		if !f.Health.WouldRun() && c.Minion == "" {
			r.Fail(doctor.Minions, f.Health.About("fleet %s", f.Name).Err())
			return nil
		}
		inUse = append(inUse, f)
		minions.Well, minions.Down = minions.Well+f.Minions.Well+f.Minions.Degraded, minions.Down+f.Minions.Down
	}
	switch {
	case c.Minion != "" && !c.named.Health.WouldRun():
		r.Fail(doctor.Minions, c.named.Health.About("minion %s", c.Minion).Err())
		return nil
	case len(inUse) == 0:
		r.Pass(doctor.Minions, "there is none yet, so NO JOB WAS TRIED")
		return nil
	}
	r.Passf(doctor.Minions, "%d of %d can be commanded", minions.Well, minions.All())
	return c.tryAll(ctx, inUse, r)
}

func (c *Checkup) tryAll(ctx context.Context, fleets []Fleet, r *doctor.Report) error {
	trials := make([]Trial, len(fleets))
	var calls errgroup.Group
	calls.SetLimit(8)
	for i, f := range fleets {
		calls.Go(func() (err error) {
			trials[i], err = TryJob.Call(ctx, c.CA, TrialRequest{caapi.InFleet{Fleet: f.Name}, c.Minion})
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	var failed []doctor.Finding
	for i, trial := range trials {
		for _, a := range trial.Attempts {
			if finding := a.finding(fleets[i].Name); finding.OK {
				r.Steps = append(r.Steps, finding)
			} else {
				failed = append(failed, finding)
			}
		}
	}
	if len(failed) > 0 { // last, so that what has worked shows beside it
		r.Healthy, r.Cause, r.Steps = false, failed[0].Cause, append(r.Steps, failed[0])
	}
	return nil
}

func (a Attempt) finding(fleet string) doctor.Finding {
	var times []string
	for _, hop := range a.Hops {
		if hop.OK {
			times = append(times, fmt.Sprintf("%s %.0f ms", hop.Name, hop.Millis))
		} else {
			times = append(times, fmt.Sprintf("%s FAILED after %.0f ms: %s", hop.Name, hop.Millis, a.Health.Why))
		}
	}
	evidence := fmt.Sprintf("%s from %s through %s to %s, in fleet %s: %s",
		cmp.Or(a.JID, "none"), a.Master, a.Gateway, a.Minion, fleet, strings.Join(times, ", "))
	return doctor.Finding{
		Step: doctor.Job, OK: a.Health.State == health.Well, Evidence: evidence, Cause: a.Health.Cause, Fix: a.Health.Next, Hops: a.Hops,
	}
}
