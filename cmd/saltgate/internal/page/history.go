package page

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	sampleEvery = 2 * time.Second
	keptFor     = 24 * time.Hour
	// The size of the chart's own grid.
	columns, rows = 600, 100
)

type sample struct {
	at    time.Time
	count int
}

// history is the connected minions over time.
type history struct {
	mu      sync.Mutex
	samples []sample
}

func (h *history) add(now time.Time, count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples, sample{now, count})
	h.samples = h.samples[slices.IndexFunc(h.samples, func(s sample) bool { return now.Sub(s.at) <= keptFor }):]
}

type chart struct {
	Line, Area string // SVG paths
	Top        int
	Span       string
}

// draw gives each column its lowest sample, so that no dip is lost in a day's width. It
// leaves a gap where there are none.
func (h *history) draw(now time.Time) (c chart) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) < 2 {
		return c
	}
	first := h.samples[0].at
	end := h.samples[len(h.samples)-1].at
	if now.Sub(end) > 2*sampleEvery { // what is not known now must not look like the last figure
		end = now
	}
	width := end.Sub(first)
	c.Span, c.Top = span(width), 1
	type point struct{ x, count int }
	var runs [][]point
	var last time.Time
	for _, s := range h.samples {
		c.Top = max(c.Top, s.count)
		if s.at.Sub(last) > 5*sampleEvery {
			runs = append(runs, nil)
		}
		run, x := &runs[len(runs)-1], int(columns*s.at.Sub(first)/width)
		if n := len(*run) - 1; n >= 0 && (*run)[n].x == x {
			(*run)[n].count = min((*run)[n].count, s.count)
		} else {
			*run = append(*run, point{x, s.count})
		}
		last = s.at
	}
	for _, run := range runs {
		var points strings.Builder
		for _, p := range run {
			fmt.Fprintf(&points, " %d,%.1f", p.x, rows-rows*float64(p.count)/float64(c.Top))
		}
		c.Line += "M" + points.String()
		c.Area += fmt.Sprintf("M %d,%d%s %d,%[2]dZ", run[0].x, rows, points.String(), run[len(run)-1].x)
	}
	return c
}
