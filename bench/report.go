//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/statedir"
)

// figuresFile lets a run of some groups write the page with the others' last figures,
// if those are of the same machine.
const figuresFile = "performance.json"

type results struct {
	Machine string             `json:"machine"`
	Salt    string             `json:"salt"`
	Figures map[string]float64 `json:"figures"`
}

func (r results) write(docs string) error {
	info, _ := os.ReadFile("/proc/cpuinfo") // it only names the machine
	_, model, _ := strings.Cut(regexp.MustCompile(`model name.*`).FindString(string(info)), ": ")
	r.Machine = fmt.Sprintf("%d cores of %s, %s", runtime.NumCPU(), cmp.Or(model, runtime.GOARCH), runtime.Version())
	old := results{Figures: map[string]float64{}}
	stored, _ := os.ReadFile(filepath.Join(docs, figuresFile)) // there may be none
	if err := json.Unmarshal(stored, &old); err == nil && old.Machine == r.Machine {
		maps.Copy(old.Figures, r.Figures)
		r.Figures, r.Salt = old.Figures, cmp.Or(r.Salt, old.Salt)
	}
	path := filepath.Join(docs, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for name, text := range map[string]string{
		"results": fmt.Sprintf("On %s, with Salt %s:\n\n%s", r.Machine, r.Salt, table(r.checks())) + r.untargeted(),
		"sizing":  r.sizing(),
	} {
		begin, end := "<!-- "+name+" -->\n", "<!-- end of "+name+" -->"
		before, rest, found := strings.Cut(string(page), begin)
		_, after, ended := strings.Cut(rest, end)
		if !found || !ended {
			return fmt.Errorf("%s has no place for the %s", path, name)
		}
		page = []byte(before + begin + text + end + after)
	}
	figures, err := json.MarshalIndent(r, "", "  ")
	put := func(name string, data []byte) error { return statedir.Write(filepath.Join(docs, name), data, 0o644) }
	return errors.Join(
		err, put(figuresFile, append(figures, '\n')), put("performance.md", page), put("performance.svg", []byte(chart(r.checks()))),
	)
}

// untargeted gives the figures that have no target.
func (r results) untargeted() string {
	f := func(name string) string { return number(r.figure(name)) }
	return fmt.Sprintf(
		"\nThe first ping of 60,000 through a new bridge takes %s s, and released's %s s. "+
			"Each shim opens its session with that return.\n"+
			"With a roster and a presence of a million, the CA takes %s MiB and %s of a core while idle, each NATS node %s MiB, and\n"+
			"`saltgate status` %s s.\n",
		f("large: s to ping first"), f("released large: s to ping first"),
		f("million: CA MiB"), f("million: idle cores of the CA"), f("million: MiB of a NATS node"), f("million: s for status"),
	)
}

// sizing scales the figures in a straight line.
func (r results) sizing() string {
	const perGateway, measured, small, large, pinged = 15_000, 15_000, 6000, 60_000, 5000
	f := r.figure
	grown := func(what string, n float64) float64 {
		return (f("small: "+what) + (f("large: "+what)-f("small: "+what))*(n-small)/(large-small)) / 1024
	}
	text := "| | 10,000 | 100,000 | 1,000,000 |\n|---|---|---|---|\n"
	for _, row := range []struct {
		name string
		of   func(n float64) float64
	}{
		{"Gateways, at 15,000 each, and one spare", func(n float64) float64 { return math.Ceil(n/perGateway) + 1 }},
		{"Their memory for connections, in all, GiB", func(n float64) float64 { return n * f("gateway: KiB") / (1 << 20) }},
		{"Their cores while idle, in all", func(n float64) float64 { return n * f("gateway: idle cores") / measured }},
		{"Their CPU seconds for a job to all", func(n float64) float64 { return n * f("gateway: ms to all") / 1e3 / measured }},
		{"Their CPU seconds if all reconnect", func(n float64) float64 { return n * f("gateway: s to connect") / measured }},
		{"Memory of the CA with its NATS, GiB", func(n float64) float64 { return grown("centre MiB", n) }},
		{"Memory of each bridge, GiB", func(n float64) float64 { return grown("bridge MiB", n) }},
		{"Bridge's CPU seconds for the returns of all", func(n float64) float64 { return n * f("saltgate: bridge s for returns") / pinged }},
		{"Master's CPU seconds for the same", func(n float64) float64 { return n * f("saltgate: s for returns") / pinged }},
	} {
		text += "| " + row.name
		for _, n := range []float64{1e4, 1e5, 1e6} {
			value := row.of(n)
			if cell := number(value); value == math.Trunc(value) {
				text += fmt.Sprintf(" | %.0f", value)
			} else {
				text += " | " + cell
			}
		}
		text += " |\n"
	}
	return text + fmt.Sprintf("\nEach idle fleet adds %s MiB to the CA with its NATS and a gateway, as measured with 200.\n", number(r.eachFleet("MiB")))
}

// chart draws each result as a share of its target.
func chart(checks []check) string {
	const left, span, row, top = 470, 300, 22, 34
	checks = slices.DeleteFunc(checks, func(c check) bool { return c.limit == 0 || math.IsNaN(c.value()) })
	bottom := top + row*len(checks)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="900" height="%d" font-family="sans-serif" font-size="12">
<title>Each result as a share of its target</title>
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="20" text-anchor="middle">target</text>
`, bottom+10, left+span)
	for i, c := range checks {
		y, label, share := top+row*i, c.work, c.value()/c.limit
		if c.against != "" {
			label += ", against " + c.against
		}
		width := span * min(max(share, 0), 1.25)
		fmt.Fprintf(
			&svg,
			`<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="14" fill="%s"/>`+
				`<text x="%.0f" y="%d">%.0f%%</text>`+"\n",
			left-8,
			y+11,
			html.EscapeString(label),
			left,
			y,
			width,
			map[bool]string{true: "#2a7ab0", false: "#c0392b"}[c.met()],
			left+width+5,
			y+11,
			100*share,
		)
	}
	fmt.Fprintf(&svg, `<line x1="%d" x2="%[1]d" y1="26" y2="%d" stroke="black" stroke-dasharray="3"/>`+"\n</svg>\n", left+span, bottom)
	return svg.String()
}
