//go:build linux

package main

import (
	"fmt"
	"math"
	"strings"
)

// check is one target, and how a run did.
type check struct {
	group, work, against string
	unit                 string
	ours, theirs         float64 // theirs is 1 for a target that is no ratio
	limit                float64
	strict               bool // it must be below the limit, and not at it
}

func (c check) value() float64 { return c.ours / c.theirs }

// met is false for a figure that was not measured, which is NaN.
func (c check) met() bool { return c.value() < c.limit || !c.strict && c.value() == c.limit }

func (r results) figure(name string) float64 {
	if value, ok := r.Figures[name]; ok {
		return value
	}
	return math.NaN()
}

func (r results) eachFleet(what string) float64 {
	return (r.figure("idle fleets: "+what) - r.figure("no fleets: "+what)) / idleFleets
}

func (r results) checks() []check {
	f := r.figure
	centrifuge := func(what string) float64 { return min(f("centrifuge-lean: "+what), f("centrifuge-quick: "+what)) }
	usualPing := min(f("before the flood: ms to ping"), f("after the flood: ms to ping"))
	const memory, toAll, stock = "Gateway memory, each of 15,000 idle", "Gateway CPU, one job to 15,000", "stock Salt"
	const fresh = "none gone"
	againstDirect := func(work, what string, limit float64) check {
		return check{"far", work, "direct", "s", f("saltgate: s for " + what), f("direct: s for " + what), limit, false}
	}
	againstReleased := func(group, work, unit, figure string, limit float64) check {
		return check{group, work, "released", unit, f(figure), f("released " + figure), limit, false}
	}
	againstFew := func(work, unit, what string) check {
		return check{"million", work, "a roster of 15,000", unit, f("million: " + what), f("few: " + what), 2, false}
	}
	addedToRequest := func(by string) float64 { return f(by+"saltgate: ms a request") - f(by+"stock: ms a request") }
	addedToPing := func(what string) float64 {
		return (f("far: s to ping beside "+what) - f("far: s to ping")) / farRoundTrip.Seconds()
	}
	return []check{
		{"edge", memory, "tuned centrifuge", "KiB", f("gateway: KiB"), centrifuge("KiB"), 0.8, false},
		{"edge", memory, "nats-server", "KiB", f("gateway: KiB"), f("nats: KiB"), 0.55, false},
		{"edge", memory, "coder/websocket", "KiB", f("gateway: KiB"), f("coder: KiB"), 0.666, false},
		{"edge", "The same, with nested TLS", "direct TLS", "KiB", f("nested: KiB"), f("gateway: KiB"), 1.2, false},
		{"edge", toAll, "bare TLS writes", "ms", f("gateway: ms to all"), f("bare: ms to all"), 1.35, false},
		{"edge", toAll, "tuned centrifuge", "ms", f("gateway: ms to all"), centrifuge("ms to all"), 1, true},
		{"edge", toAll, "nats-server", "ms", f("gateway: ms to all"), f("nats: ms to all"), 1, true},
		{
			"edge", "The same, each delivery of 50 jobs", "bare TLS writes", "µs", f("gateway: us in a burst"),
			f("bare: us in a burst"), 0.3, false,
		},
		{"single", "Gateway CPU, one job to one of 15,000", "one of 1,500", "µs", f("one to one, large"), f("one to one, small"), 1.2, false},
		{"storm", "Gateway CPU, 15,000 reconnect", "bare handshakes", "s", f("gateway: s to connect"), f("bare: s to connect"), 1.5, false},
		{"storm", "Calls to the master for that", "", "", f("calls in a storm"), 1, 0, false},
		{
			"returns", "Master CPU, a restart and a ping of 5,000", stock, "s", f("saltgate: s for a restart"),
			f("stock: s for a restart"), 0.5, false,
		},
		{"returns", "Master CPU, returns of 5,000", stock, "s", f("saltgate: s for returns"), f("stock: s for returns"), 0.7, false},
		{
			"returns", "The same, with the bridge's CPU added", stock, "s",
			f("saltgate: s for returns") + f("saltgate: bridge s for returns"), f("stock: s for returns"), 0.1, false,
		},
		{
			"returns", "Another master's CPU for their copies", stock, "s",
			f("saltgate: s for copies"), f("stock: s for returns") - f("stock: idle s meanwhile"), 0.05, false,
		},
		{"returns", "`lookup_jid` of that job there", stock, "s", f("saltgate: s to look up"), f("stock: s to look up"), 1, false},
		{"returns", "`list_jobs` of 10,000 there", stock, "s", f("saltgate: s to list jobs"), f("stock: s to list jobs"), 1, false},
		{"files", "Master CPU, 500 fetch 10 MB", stock, "s", f("saltgate: s for a file"), f("stock: s for a file"), 0.05, false},
		{
			"host", "A first highstate's return on the link", stock, "B", f("saltgate: bytes, first highstate"),
			f("stock: bytes, first highstate"), 0.3, false,
		},
		{"host", "A second one's", stock, "B", f("saltgate: bytes, second highstate"), f("stock: bytes, second highstate"), 0.3, false},
		{"hot", "Time added to a request", "", "ms", addedToRequest(""), 1, 2, false},
		{"hot", "The same", "released", "ms", addedToRequest(""), addedToRequest("released "), 0.5, false},
		againstReleased("hot", "Bridge's CPU for each return of 6,000", "µs", "small: bridge us a return", 0.4),
		againstReleased("hot", "A simulated shim's", "µs", "small: shims us a return", 0.5),
		{
			"hot", "First returns a second through a bridge on one core", "on two", "",
			f("returns a second, cores: 1"), f("returns a second, cores: 2"), 1 / 1.6, false,
		},
		{"host", "Shim memory, idle", "", "MiB", f("shim: MiB"), 1, 15, true},
		{"host", "Shim binary", "", "MB", f("shim: binary MB"), 1, 15, true},
		{"host", "Shim CPU, idle", "", "% of a core", f("shim: idle percent"), 1, 0.1, true},
		{"scale", "Time for a ping of 60,000 and its returns", "6,000", "s", f("large: s to ping"), f("small: s to ping"), 11, false},
		againstReleased("scale", "The same", "s", "large: s to ping", 0.4),
		{"scale", "Shims that lost their connection meanwhile", "", "", f("large: shims dropped"), 1, 0, false},
		{"scale", "Memory of the whole centre then", "6,000", "MiB", f("large: MiB"), f("small: MiB"), 12, false},
		againstReleased("scale", "The same", "MiB", "large: MiB", 0.6),
		againstReleased("scale", "A gateway's CPU with 15,000 idle", "cores", "large: idle cores, a gateway", 0.6),
		{"scale", "Returns that came twice", "", "", f("large: repeats") + f("small: repeats"), 1, 0, false},
		{"page", "The status page's memory, at 60,000", "", "MiB", f("large: page MiB"), 1, 150, false},
		{"page", "A search there", "", "ms", f("large: ms to search the page"), 1, 100, false},
		{"page", "Minions that it does not count", "", "", f("large: minions that the page misses"), 1, 0, false},
		againstFew("A gateway's memory with 15,000 of a roster of 1,000,000", "MiB", "gateway MiB"),
		againstFew("Time until it is ready", "s", "s until a gateway is ready"),
		againstFew("Time until they are all connected", "s", "s until all are connected"),
		{"million", "Sightings that NATS has dropped", "", "", f("million: sightings lost"), 1, 0, false},
		{"churn", "CA's memory, 5,000 live and 200,000 gone", fresh, "MiB", f("old: centre MiB"), f("new: centre MiB"), 1.5, false},
		{"churn", "A gateway's", fresh, "MiB", f("old: gateway MiB"), f("new: gateway MiB"), 1.5, false},
		{"churn", "A bridge's", fresh, "MiB", f("old: bridge MiB"), f("new: bridge MiB"), 1.5, false},
		{"churn", "Time for those three to start", fresh, "s", f("old: s to start"), f("new: s to start"), 1.5, false},
		{"churn", "Time to list the hosts", fresh, "s", f("old: s to list"), f("new: s to list"), 1.5, false},
		{"flood", "A fleet's ping while another floods", "no flood", "ms", f("flooded: ms to ping"), usualPing, 2, false},
		{
			"flood", "The same, if the flood spares NATS", "no flood", "ms",
			f("flooded but for NATS: ms to ping"), usualPing, 2, false,
		},
		{"idle", "Centre's CPU, each of 200 idle fleets", "", "% of a core", r.eachFleet("percent"), 1, 0.25, false},
		againstDirect("At 300 ms, `cp.get_file` of 20 MB", "a far file", 0.5),
		againstDirect("A state of 40 small files there, first run", "a first state", 0.5),
		againstDirect("Its second run", "a second state", 0.5),
		againstDirect("A return of 20 MB there", "a far return", 1),
		{"far", "What that file adds to a ping", "", "round trips", addedToPing("a file"), 1, 1, false},
		{"far", "What 5,000 draining events add", "", "round trips", addedToPing("events"), 1, 1, false},
		{
			"far", "Those events, in order", "released, calculated from 50", "s", f("saltgate: s for events"),
			farEvents * f("released: s for an event"), 0.05, false,
		},
		againstDirect("The file, with 1% loss and 20 Mbit/s", "a lossy file", 1),
		againstDirect("The return there", "a lossy return", 1),
		{"near", "A file of 1 GB on loopback", "direct", "s", f("saltgate: s for a near file"), f("direct: s for a near file"), 1, false},
		{"near", "Shim's peak memory for a return", "the return", "MB", f("shim: peak MB for a return"), nearReturnSize / 1e6, 3, false},
	}
}

// number gives three figures, and no exponent.
func number(x float64) string {
	if math.IsNaN(x) {
		return "not measured"
	}
	digits := 0
	if x != 0 {
		digits = max(0, 2-int(math.Floor(math.Log10(math.Abs(x)))))
	}
	text := fmt.Sprintf("%.*f", digits, x)
	for i := len(text) - 3; digits == 0 && i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func table(checks []check) string {
	text := "| Work | Saltgate | Against | Ratio | Target | |\n|---|---|---|---|---|---|\n"
	for _, c := range checks {
		against, ratio, target := "", "", fmt.Sprint(map[bool]string{true: "below ", false: "at most "}[c.strict], c.limit)
		if c.against != "" {
			against, ratio = fmt.Sprintf("%s: %s %s", c.against, number(c.theirs), c.unit), number(c.value())
		}
		text += fmt.Sprintf("| %s | %s | %s | %s | %s | %s |\n",
			c.work, strings.TrimSpace(number(c.ours)+" "+c.unit), against, ratio, target, map[bool]string{true: "met", false: "**MISSED**"}[c.met()])
	}
	return text
}
