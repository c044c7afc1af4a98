//go:build linux

package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// patience bounds every wait.
const patience = 5 * time.Minute

// cpu returns the seconds that a process has run, in the kernel too.
func (r *run) cpu(pid int) float64 {
	const wholeProcess = 2 // CPUCLOCK_SCHED
	var t unix.Timespec
	r.check(unix.ClockGettime(int32(^pid<<3|wholeProcess), &t))
	return float64(t.Nano()) / 1e9
}

// groupCPU is cpu for a process group, with its children that have ended.
func (r *run) groupCPU(group int) (seconds float64) {
	const ticks, pgrp, utime = 100, 2, 11 // the fields are counted from after the name
	paths, err := filepath.Glob("/proc/[0-9]*/stat")
	r.check(err)
	for _, path := range paths {
		text, _ := os.ReadFile(path) // it may have ended
		fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
		if len(fields) > utime+4 && fields[pgrp] == strconv.Itoa(group) {
			for _, field := range fields[utime : utime+4] {
				n, _ := strconv.ParseFloat(field, 64)
				seconds += n / ticks
			}
		}
	}
	return seconds
}

// rss returns the KiB that the processes have resident.
func (r *run) rss(pids ...int) (kib float64) {
	for _, pid := range pids {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		r.check(err)
		pages, err := strconv.ParseFloat(strings.Fields(string(text))[1], 64)
		r.check(err)
		kib += pages * float64(os.Getpagesize()) / 1024
	}
	return kib
}

// cost returns how much meter rises during do.
func cost(meter func() float64, do func()) float64 {
	before := meter()
	do()
	return meter() - before
}

// extraCPU is what do costs a server, less what its heartbeats then cost in as long a time.
func (r *run) extraCPU(pid int, do func()) float64 {
	began := time.Now()
	busy := cost(r.cpuOf(pid), do)
	took := time.Since(began)
	r.rest(time.Second / 4) // a straggler is no heartbeat
	return busy - cost(r.cpuOf(pid), func() { r.rest(took) })
}

// cpuOf is a meter of the processes together.
func (r *run) cpuOf(pids ...int) func() float64 {
	return func() (seconds float64) {
		for _, pid := range pids {
			seconds += r.cpu(pid)
		}
		return seconds
	}
}

func wall() float64 { return float64(time.Now().UnixNano()) / 1e9 }

func median(all []float64) float64 {
	all = slices.Sorted(slices.Values(all))
	return (all[len(all)/2] + all[(len(all)-1)/2]) / 2
}

// repeat returns the median of n measurements.
func repeat(n int, measure func() float64) float64 {
	all := make([]float64, n)
	for i := range all {
		all[i] = measure()
	}
	return median(all)
}

// inTurns records the median of each measurement, by its name. Taking turns lets all meet the same machine.
func (r *run) inTurns(rounds int, measurements map[string]func() float64) {
	names := slices.Sorted(maps.Keys(measurements))
	all := map[string][]float64{}
	for range rounds {
		for _, name := range names {
			all[name] = append(all[name], measurements[name]())
		}
	}
	for _, name := range names {
		r.record(name, median(all[name]))
	}
}

// idleShare returns the share of a core that meter shows while nothing happens.
func (r *run) idleShare(meter func() float64) float64 {
	const window = 4 * time.Second
	r.calm(0.1, meter)
	return repeat(3, func() float64 { return cost(meter, func() { r.rest(window) }) / window.Seconds() })
}

// until polls often at first, and then less, so as not to disturb what it waits for.
func (r *run) until(what string, want int, count func() int) {
	began := time.Now()
	for count() < want {
		r.rest(min(2*time.Millisecond+time.Since(began)/100, 200*time.Millisecond))
		if time.Since(began) > patience {
			r.Fatalf("gave up waiting until %s: %d of %d", what, count(), want)
		}
	}
}

// rest is part of the method: a window to measure, or time for a process to go idle.
func (r *run) rest(d time.Duration) {
	retry.Sleep(r.ctx, d)
	if r.ctx.Err() != nil {
		r.Fatalf("interrupted")
	}
}

// calm waits until meter rises by less than a share of a core.
func (r *run) calm(share float64, meter func() float64) {
	r.until("it is calm", 1, func() int {
		if cost(meter, func() { r.rest(time.Second) }) < share {
			return 1
		}
		return 0
	})
}

func (r *run) record(name string, value float64) {
	if r.isReleased {
		name = "released " + name
	}
	r.results.Figures[name] = value
	fmt.Printf("%-34s %.4g\n", name, value)
}
