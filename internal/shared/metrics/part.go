package metrics

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Part makes the metrics of one part. The functions that it is given run at each scrape.
type Part struct {
	registry *Registry
	name     string
}

// Part returns the maker of name's metrics.
func (r *Registry) Part(name string) Part { return Part{r, name} }

func (p Part) add(name, kind, help string, read func() []sample) {
	p.registry.add(p.name+"_"+name, kind, help, read)
}

func each[N float64 | uint64](values map[string]N, name string, fixed ...string) (all []sample) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		all = append(all, sample{labels: append(slices.Clip(fixed), label(name, key)), value: float64(values[key])})
	}
	return all
}

// Gauge adds a figure that rises and falls.
func (p Part) Gauge(name, help string, read func() float64) {
	p.add(name, "gauge", help, func() []sample { return []sample{{value: read()}} })
}

// Gauges is Gauge with a figure for each value of a label.
func (p Part) Gauges(name, help, by string, read func() map[string]float64) {
	p.add(name, "gauge", help, func() []sample { return each(read(), by) })
}

// Row is one figure of a Table.
type Row struct {
	Labels []string
	Value  float64
}

// Table is Gauges with several labels.
func (p Part) Table(name, help string, by []string, read func() []Row) {
	p.add(name, "gauge", help, func() (all []sample) {
		for _, row := range read() {
			s := sample{value: row.Value}
			for i, value := range row.Labels {
				s.labels = append(s.labels, label(by[i], value))
			}
			all = append(all, s)
		}
		return all
	})
}

// Counter adds a figure that only rises.
func (p Part) Counter(name, help string) *atomic.Uint64 {
	var n atomic.Uint64
	p.add(name, "counter", help, func() []sample { return []sample{{value: float64(n.Load())}} })
	return &n
}

// Counters is Counter for each value of a label, and its result adds one. Those that are
// listed start at zero, so that Prometheus sees their first rise.
func Counters[L ~string](p Part, name, help, by string, listed ...L) (count func(L)) {
	var mu sync.Mutex
	counts := map[string]uint64{}
	for _, value := range listed {
		counts[string(value)] = 0
	}
	p.add(name, "counter", help, func() []sample {
		mu.Lock()
		defer mu.Unlock()
		return each(counts, by)
	})
	return func(value L) {
		mu.Lock()
		defer mu.Unlock()
		counts[string(value)]++
	}
}

// Timer adds a histogram of seconds, and its result adds the time since start.
func (p Part) Timer(name, help string) (observe func(start time.Time)) {
	bounds := []float64{0.002, 0.005, 0.02, 0.05, 0.2, 0.5, 2, 5, 20, 60}
	var mu sync.Mutex
	counts, sum := make([]float64, len(bounds)+1), 0.0
	p.add(name, "histogram", help, func() (all []sample) {
		mu.Lock()
		defer mu.Unlock()
		total := 0.0
		for i, n := range counts {
			bound := "+Inf"
			total += n
			if i < len(bounds) {
				bound = strconv.FormatFloat(bounds[i], 'f', -1, 64)
			}
			all = append(all, sample{"_bucket", []string{label("le", bound)}, total})
		}
		return append(all, sample{suffix: "_sum", value: sum}, sample{suffix: "_count", value: total})
	})
	return func(start time.Time) {
		took := time.Since(start).Seconds()
		i, _ := slices.BinarySearch(bounds, took)
		mu.Lock()
		defer mu.Unlock()
		counts[i], sum = counts[i]+1, sum+took
	}
}

// Basics adds what every part has, under a label with its name.
func (p Part) Basics(ready func() bool, self identity.Source, problems *tally.Tally) {
	p.registry.change(func() { p.registry.ready = append(p.registry.ready, ready) })
	part := label("part", p.name)
	gauge := func(name, help string, read func() float64) {
		p.registry.add(name, "gauge", help, func() []sample { return []sample{{labels: []string{part}, value: read()}} })
	}
	gauge("ready", "1 if the part can do its work.", func() float64 { return Bool(ready()) })
	gauge(
		"certificate_expiry_timestamp_seconds",
		"When the part's certificate expires.",
		func() float64 { return Time(self().Chain[0].NotAfter) },
	)
	gauge("certificate_renewal_timestamp_seconds", "When the part is due to renew it.", func() float64 { return Time(self().RenewAt()) })
	p.registry.add("problems_total", "counter", "What the part dropped or refused, by the message in its log.", func() []sample {
		return each(problems.Counts(), "reason", part)
	})
}

// Bool is 1 or 0.
func Bool(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

// Time is t as Prometheus has it.
func Time(t time.Time) float64 { return float64(t.Unix()) }

// QuotaRefusals adds the count of what quotas have refused. Its result adds one, and returns the refusal.
func (p Part) QuotaRefusals() record.Refuser {
	var mu sync.Mutex
	counts := map[string]map[string]uint64{}
	p.add("quota_refusals_total", "counter", "What a fleet's quotas have refused or held back.", func() (all []sample) {
		mu.Lock()
		defer mu.Unlock()
		for _, fleet := range slices.Sorted(maps.Keys(counts)) {
			all = append(all, each(counts[fleet], "quota", label("fleet", fleet))...)
		}
		return all
	})
	return func(fleet string, quota record.Quota) error {
		mu.Lock()
		defer mu.Unlock()
		if counts[fleet] == nil {
			counts[fleet] = map[string]uint64{}
		}
		counts[fleet][string(quota)]++
		return quota.Exceeded(fleet)
	}
}
