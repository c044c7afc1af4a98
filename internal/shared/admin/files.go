package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// surveys is what each running master has served, by fleet and master.
type surveys map[string]map[string]bus.Survey

func surveysOf(s Status) surveys {
	all := surveys{}
	for _, b := range s.Bridges {
		if b.Running {
			masters := all[b.Fleet]
			put(&masters, b.ID, b.Files)
			all[b.Fleet] = masters
		}
	}
	return all
}

// since returns the surveys of the masters in before, and whether each of them is a new one.
func (s surveys) since(before surveys) (fresh surveys, isWhole bool) {
	fresh, isWhole = surveys{}, true
	for fleet, masters := range before {
		fresh[fleet] = map[string]bus.Survey{}
		for id, old := range masters {
			now, isRunning := s[fleet][id]
			if !isRunning || now.Round == old.Round {
				now, isWhole = bus.Survey{Problem: "it needs a longer --wait"}, false
			}
			fresh[fleet][id] = now
		}
	}
	return fresh, isWhole
}

// compareFiles asks the fleets that have more than one master.
func (c *Checkup) compareFiles(ctx context.Context) (string, error) {
	before := surveysOf(c.Status)
	maps.DeleteFunc(before, func(_ string, masters map[string]bus.Survey) bool { return len(masters) < 2 })
	if len(before) == 0 {
		return "no fleet has two masters to compare", nil
	}
	for fleet := range before {
		if _, err := CompareFiles.Call(ctx, c.CA, caapi.InFleet{Fleet: fleet}); err != nil {
			return "", fault.CADown.Wrap(err)
		}
	}
	fresh := c.awaitSurveys(ctx, before)
	var all []string
	for _, fleet := range slices.Sorted(maps.Keys(fresh)) {
		evidence, err := compare(fleet, fresh[fleet])
		if err != nil {
			return "", err
		}
		all = append(all, evidence)
	}
	return strings.Join(all, "; "), nil
}

func (c *Checkup) awaitSurveys(ctx context.Context, before surveys) surveys {
	ctx, cancel := context.WithTimeout(ctx, c.Wait)
	defer cancel()
	fresh, isWhole := before.since(before)
	for !isWhole && retry.Sleep(ctx, 200*time.Millisecond) {
		if status, err := GetStatus.Call(ctx, c.CA, caapi.InFleet{Fleet: c.Fleet}); err == nil {
			fresh, isWhole = surveysOf(status).since(before)
		}
	}
	return fresh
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
		return "", fault.FilesDiffer.New(health.FilesHint, "%s", evidence)
	}
	return evidence, nil
}
