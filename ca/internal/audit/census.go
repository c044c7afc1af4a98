package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// census finds the records that were stored and are not there.
type census struct {
	runs  map[string]counts
	found map[series][]bool // by number, less one
	kinds map[string]int    // how many of each have been found
}

type series struct{ run, kind string }

// newCensus comes before the reading, so that it expects no record that is stored meanwhile.
func (l *Log) newCensus() *census {
	c := &census{runs: map[string]counts{}, found: map[series][]bool{}, kinds: map[string]int{}}
	for _, key := range l.store.Keys(countPrefix) {
		c.runs[strings.TrimPrefix(key, countPrefix)] = store.Cached[counts](l.store, key)
	}
	c.runs[l.run] = counts{Stored: l.stored(), WrittenOff: c.runs[l.run].WrittenOff, Time: time.Now()}
	for run, counted := range c.runs {
		for kind, n := range counted.Stored {
			c.found[series{run, kind}] = make([]bool, max(n, counted.WrittenOff[kind]))
		}
	}
	return c
}

func (c *census) add(a caapi.AuditRecord) (isRepeat bool) {
	found := c.found[series{a.Run, kindOf(a)}]
	if a.Number > 0 && a.Number <= uint64(len(found)) {
		isRepeat, found[a.Number-1] = found[a.Number-1], true
	}
	if !isRepeat {
		c.kinds[kindOf(a)]++
	}
	return isRepeat
}

// missing leaves out the oldest of a kind of which NATS holds as many as it keeps.
func (c *census) missing(s series) (n int) {
	const nearlyFull = bus.AuditKept * 99 / 100
	found := c.found[s][c.runs[s.run].WrittenOff[s.kind]:]
	if c.kinds[s.kind] >= nearlyFull {
		oldest := slices.Index(found, true)
		if oldest < 0 {
			return 0
		}
		found = found[oldest:]
	}
	for _, isThere := range found {
		if !isThere {
			n++
		}
	}
	return n
}

// gaps returns a record for each run of which some are missing, oldest first.
func (c *census) gaps() (gaps []caapi.AuditRecord) {
	for run, counted := range c.runs {
		var lacks []string
		for _, kind := range slices.Sorted(maps.Keys(counted.Stored)) {
			if n := c.missing(series{run, kind}); n > 0 {
				lacks = append(lacks, fmt.Sprint(n, " of ", kind))
			}
		}
		if len(lacks) > 0 {
			detail := fmt.Sprintf("NATS lacks records from before %s: %s", fault.Time(counted.Time), strings.Join(lacks, ", "))
			gaps = append(gaps, caapi.AuditRecord{Time: counted.Time, Action: caapi.AuditMissing, Run: run, Detail: detail})
		}
	}
	slices.SortFunc(gaps, func(a, b caapi.AuditRecord) int { return a.Time.Compare(b.Time) })
	return gaps
}

func (l *Log) takeCensus(ctx context.Context) (*census, error) {
	c := l.newCensus()
	return c, l.scan(ctx, 0, func(_ bus.Stored, a caapi.AuditRecord) { c.add(a) })
}

// WriteOff puts a signed record in the place of those that are missing now, so that the next loss stands out.
func (l *Log) WriteOff(ctx context.Context, by string) error {
	census, err := l.takeCensus(ctx)
	if err != nil {
		return err
	}
	for _, gap := range census.gaps() {
		if err := l.Write(ctx, caapi.AuditRecord{Action: "write-off", By: by, Detail: gap.Detail}); err != nil {
			return err
		}
		_, err := store.Update(ctx, l.store, countPrefix+gap.Run, func(counted *counts) error {
			counted.WrittenOff = census.runs[gap.Run].Stored
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
