//go:build linux

package main

import (
	"crypto/rand"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
)

// searchPage times the status page's list of minions, with the overview open too.
func (e *edge) searchPage() {
	_, _, stop := e.spread()
	defer stop()
	e.calm(0.25, e.centreCPU)
	address, password := e.lab.Addr(), rand.Text()
	url := "http://admin:" + password + "@" + address
	page := e.lab.Daemon("page", e.programs.Saltgate, "page", "--dir", e.lab.CADir, "--page-listen", address, "--page-password", password).Start()
	defer page.Kill()
	all := number(float64(len(e.creds)))
	tile := regexp.MustCompile(`<b>([0-9,]+)</b> of ` + all + `<br>minions`)
	var shown []string
	e.lab.Until("the page has counted them", func() error {
		shown = tile.FindStringSubmatch(e.lab.Fetch(url))
		return lab.Unless(shown != nil, "it has not")
	})
	commanded, err := strconv.Atoi(strings.ReplaceAll(shown[1], ",", ""))
	e.check(err)
	e.record("large: minions that the page misses", float64(len(e.creds)-commanded))
	e.calm(0.25, e.cpuOf(page.PID()))
	memory := 0.0
	e.record("large: ms to search the page", 1e3*repeat(quickRounds, func() float64 {
		e.lab.Fetch(url)
		e.rest(time.Second)
		defer func() { memory = max(memory, e.rss(page.PID())) }()
		return cost(wall, func() { e.lab.Fetch(url + "/minions?q=bench+77") })
	}))
	e.record("large: page MiB", memory/1024)
}
