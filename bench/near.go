//go:build linux

package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

const nearReturnSize = 50_000_000

// near measures large transfers on loopback.
func (r *run) near() {
	if !r.needsSalt() {
		return
	}
	r.inSite(func(s *site) {
		p := s.newPair("127.0.0.1", func(int) {})
		ours := p.sides[0]
		p.sendReturn(ours, nearReturnSize)
		p.record("shim: peak MB for a return", p.peakRSS(ours.minion.Shim.PID())*1024/1e6)
		p.serveFile(1e9)
		p.compare("a near file", r.rounds, p.getFile)
	})
}

// peakRSS returns the most KiB that a process has had resident.
func (r *run) peakRSS(pid int) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	r.check(err)
	_, rest, _ := strings.Cut(string(text), "VmHWM:")
	kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	r.check(err)
	return kib
}
