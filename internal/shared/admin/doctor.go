package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	maxSkew    = 20 * time.Second
	bridgeHint = "start `saltgate bridge` beside a master, or see its log"
)

// Examine adds what the bus shows to r, up to the first fault, and reports
// whether there was none. Masters have wait to hash their files.
func (c *Console) Examine(ctx context.Context, wait time.Duration, r *doctor.Report) bool {
	status, err := c.Status(ctx, "")
	if err != nil {
		r.Fail(doctor.NATS, fault.NATSDown.Wrap(err))
		return false
	}
	r.Passf(doctor.NATS, "%s has the roster, with %d minion(s)", c.conn.ConnectedUrlRedacted(), len(c.active(identity.Minion, "")))
	for _, check := range []struct {
		step doctor.Step
		run  func() (string, error)
	}{
		{doctor.Gateways, status.examineGateways},
		{doctor.Bridges, c.examineBridges},
		{doctor.Masters, status.examineMasters},
		{doctor.Files, func() (string, error) { return c.compareFiles(ctx, wait) }},
	} {
		evidence, err := check.run()
		if err != nil {
			r.Fail(check.step, err)
			return false
		}
		r.Pass(check.step, evidence)
	}
	return true
}

// URLs returns those that the fleets' minions are told to dial.
func (c *Console) URLs() (urls []string) {
	for _, fleet := range c.roster.Fleets() {
		for _, url := range c.roster.Manifest(fleet).Value.URLs {
			if !slices.Contains(urls, url) {
				urls = append(urls, url)
			}
		}
	}
	return urls
}

func (s Status) examineGateways() (string, error) {
	var running, ready, connections int
	for _, g := range s.Gateways {
		connections += g.Connections
		if g.Running {
			running++
		}
		if g.Ready {
			ready++
		}
	}
	evidence := fmt.Sprintf("%d on the roster, %d running, %d ready", len(s.Gateways), running, ready)
	if ready == 0 {
		return "", fault.NoGateway.New(
			"start `saltgate gateway`, or see its log; one that cannot reach NATS shows here as not running",
			"%s",
			evidence,
		)
	}
	return fmt.Sprintf("%s, with %d connection(s)", evidence, connections), nil
}

func (c *Console) examineBridges() (string, error) {
	heard, served := c.heardBridges(), map[string]bool{}
	for _, name := range slices.SortedFunc(maps.Keys(heard), identity.Name.Compare) {
		if skew := time.Since(heard[name].Time); skew.Abs() > maxSkew {
			return "", fault.Clock.New(
				"set the clock that is wrong, and keep it right with NTP",
				"this host's clock is %s off that of %s",
				skew.Round(time.Second), name,
			)
		}
		if err := c.roster.Manifest(name.Fleet).Value.Fresh(time.Now()); err != nil {
			return "", fmt.Errorf("%s: %w", name, err)
		}
		served[name.Fleet] = true
	}
	for _, m := range c.active(identity.Minion, "") {
		if !served[m.Name.Fleet] {
			return "", fault.NoBridge.New(bridgeHint, "fleet %s has minions, and no bridge of it is running", m.Name.Fleet)
		}
	}
	if len(heard) == 0 {
		return "", fault.NoBridge.New(bridgeHint, "no bridge is running")
	}
	return fmt.Sprintf("%d on the roster, %d running, for %d fleet(s)", len(c.active(identity.Bridge, "")), len(heard), len(served)), nil
}

func (s Status) examineMasters() (string, error) {
	ready, notices := 0, ""
	for _, b := range s.Bridges {
		name := identity.NewName(identity.Bridge, b.Fleet, b.ID)
		if b.Notice != "" {
			notices += fmt.Sprintf("; %s: %.300s", name, b.Notice)
		}
		switch {
		case !b.Running:
		case !b.MasterUp:
			return "", fault.MasterDown.New(
				"start salt-master there; if it runs, see its log and load, and the bridge's log",
				"%s cannot use its master: %.300s",
				name, b.Why,
			)
		case !b.Ready:
			return "", fault.MasterNotReady.New(
				"see that bridge's log; `saltgate uncordon` there ends a cordon",
				"%s takes no requests: %.300s",
				name, b.Why,
			)
		default:
			ready++
		}
	}
	return fmt.Sprintf("each running bridge has a master that is ready: %d in all%s", ready, notices), nil
}

// compareFiles asks the fleets that have more than one master.
func (c *Console) compareFiles(ctx context.Context, wait time.Duration) (string, error) {
	before, fleets := c.heardBridges(), map[string][]identity.Name{}
	for _, name := range slices.SortedFunc(maps.Keys(before), identity.Name.Compare) {
		fleets[name.Fleet] = append(fleets[name.Fleet], name)
	}
	maps.DeleteFunc(fleets, func(_ string, bridges []identity.Name) bool { return len(bridges) < 2 })
	if len(fleets) == 0 {
		return "no fleet has two masters to compare", nil
	}
	for fleet := range fleets {
		if err := c.conn.Publish(bus.Surveys(fleet), nil); err != nil {
			return "", fault.NATSDown.Wrap(err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var all []string
	for _, fleet := range slices.Sorted(maps.Keys(fleets)) {
		surveys := map[string]bus.Survey{}
		for _, name := range fleets[fleet] {
			retry.Until(ctx, 20*time.Millisecond, func() bool { return c.heardBridges()[name].Survey.Round != before[name].Survey.Round })
			surveys[name.ID] = c.heardBridges()[name].Survey
			if surveys[name.ID].Round == before[name].Survey.Round {
				surveys[name.ID] = bus.Survey{Problem: "it needs a longer --wait"}
			}
		}
		evidence, err := compare(fleet, surveys)
		if err != nil {
			return "", err
		}
		all = append(all, evidence)
	}
	return strings.Join(all, "; "), nil
}

func compare(fleet string, surveys map[string]bus.Survey) (string, error) {
	alike := map[string][]string{}
	var unknown string
	for _, id := range slices.Sorted(maps.Keys(surveys)) {
		if s := surveys[id]; s.Problem != "" {
			unknown += fmt.Sprintf(", NOT COMPARED: %q, as %.200s", id, s.Problem)
		} else {
			files := fmt.Sprintf("%d file(s) that sum to %.16s", s.Files, s.Digest)
			alike[files] = append(alike[files], id)
		}
	}
	var groups []string
	for _, files := range slices.Sorted(maps.Keys(alike)) {
		groups = append(groups, fmt.Sprintf(", %q serve %s", alike[files], files))
	}
	evidence := "in fleet " + fleet + strings.Join(groups, "") + unknown
	if len(alike) > 1 {
		return "", fault.FilesDiffer.New(
			"give them the same file_roots or gitfs_remotes, and hash_type; compare saltgate-files.txt in their cachedirs",
			"%s",
			evidence,
		)
	}
	return evidence, nil
}
