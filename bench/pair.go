//go:build linux

package main

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

// jobScript takes a master's configuration, whether to ping meanwhile, a minion and a job. It prints the seconds that the job
// took. With no job it waits for 10 s.
const jobScript = `import sys, threading, time, salt.client
config, pinging, minion, *job = sys.argv[1:]
def timed(client, function, *args):
    began = time.monotonic()
    result = client.cmd(minion, function, args, timeout=280, full_return=True)[minion]
    assert result["retcode"] == 0 and result["ret"], str(result)[:500]
    return time.monotonic() - began
clients, took = [salt.client.LocalClient(config) for _ in range(2)], []
work = threading.Thread(target=lambda: took.append(timed(clients[0], *job) if job else time.sleep(10) or 10))
work.start()
while pinging == "ping" and work.is_alive():
    timed(clients[1], "test.ping")
work.join()
print(took[0])
`

// pair is two real minions that do the same work: one with a shim, and one that talks to a stock master.
type pair struct {
	*site
	url   string // of the gateway
	sides [2]side
	sum   string // of the file that serveFile made
}

type side struct {
	name    string
	master  *lab.Master
	minion  *lab.Minion
	address string // to which the minion sends its requests
}

// newPair has its minions dial host. It calls carry with each port that they need there.
func (s *site) newPair(host string, carry func(port int)) *pair {
	port := int(netip.MustParseAddrPort(s.lab.AddGateway().Addr).Port())
	p := &pair{site: s, url: fmt.Sprint("https://", host, ":", port)}
	stock := s.lab.NewMaster(identity.DefaultFleet).StartStock()
	s.master.Start()
	for _, port := range []int{port, stock.Port, stock.Port - 1} {
		carry(port)
	}
	ours := s.lab.NewMinion(identity.DefaultFleet, "ours", "").Join("--url", p.url).Start()
	theirs := s.lab.NewMinion(identity.DefaultFleet, "direct", fmt.Sprintf("id: direct\nmaster: %s\nmaster_port: %d\n", host, stock.Port))
	theirs.Daemon.Start()
	p.sides = [2]side{
		{"saltgate", s.master, ours, fmt.Sprint("127.0.0.1:", ours.Port)},
		{"direct", stock, theirs, fmt.Sprint(host, ":", stock.Port)},
	}
	p.awaitSides()
	return p
}

func (p *pair) awaitSides() {
	for _, s := range p.sides {
		s.master.AwaitPing(s.minion)
	}
}

// time returns the seconds that a job takes.
func (p *pair) time(s side, job ...string) float64 {
	took, err := strconv.ParseFloat(p.python(s.master, jobScript, append([]string{"alone", s.minion.ID}, job...)...), 64)
	p.check(err)
	return took
}

// pingBeside returns the mean seconds of pings during a job, by the master's own stamps. Salt's client would add the time
// that it takes to read all other events.
func (p *pair) pingBeside(s side, job ...string) float64 {
	bus := s.master.Listen()
	p.python(s.master, jobScript, append([]string{"ping", s.minion.ID}, job...)...)
	sum, pings := 0.0, 0.0
	for _, event := range bus.Tagged("salt/job/") {
		if event.Get("fun").Text() == "test.ping" && event.Get("return") == nil {
			answered := bus.Await("salt/job/" + event.Get("jid").Text() + "/ret/")
			sum += p.stampOf(answered).Sub(p.stampOf(event)).Seconds()
			pings++
		}
	}
	return sum / pings
}

func (p *pair) stampOf(event salt.Map) time.Time {
	at, err := time.Parse("2006-01-02T15:04:05.999999", strings.TrimSuffix(event.Get("_stamp").Text(), "+00:00"))
	p.check(err)
	return at
}

// compare records the seconds that each side takes.
func (p *pair) compare(name string, rounds int, measure func(side) float64) {
	measurements := map[string]func() float64{}
	for _, s := range p.sides {
		measurements[s.name+": s for "+name] = func() float64 { return measure(s) }
	}
	p.inTurns(rounds, measurements)
}

// serveFile makes salt://large, of random bytes.
func (p *pair) serveFile(size int64) {
	path := filepath.Join(p.lab.Files(identity.DefaultFleet), "large")
	p.lab.Write(path, "")
	p.check(statedir.WriteFrom(path, 0o644, func(w io.Writer) error {
		_, err := io.CopyN(w, rand.Reader, size)
		return err
	}))
	p.sum = p.sumOf(path)
}

func (p *pair) sumOf(path string) string { return strings.Fields(p.lab.Run("sha256sum", path))[0] }

// getFile returns the seconds that a side takes to fetch that file.
func (p *pair) getFile(s side) float64 {
	to := filepath.Join(s.minion.Dir, rand.Text())
	took := p.time(s, "cp.get_file", "salt://large", to)
	if p.sumOf(to) != p.sum {
		p.Fatalf("%s got another file", s.name)
	}
	p.check(os.Remove(to))
	return took
}

// sendReturn returns the seconds until a side's master shows a return of base64, which compresses little. It speaks in the
// minion's place, as a daemon of Salt 3008 trims a result to 1 MiB.
func (p *pair) sendReturn(s side, size int) float64 {
	content := make([]byte, size)
	rand.Read(content)
	jid := salt.JID(time.Now())
	load := loadgen.Return(s.minion.ID, job(jid, s.minion.ID, "file.read"), salt.Str(base64.StdEncoding.EncodeToString(content)[:size]))
	bus, channel := s.master.Listen(), p.signInAs(s.minion, s.address)
	defer channel.conn.Close()
	return cost(wall, func() {
		_, err := channel.ask(load)
		p.check(err)
		p.until("the return has come", 1, func() int { return len(bus.Tagged("salt/job/" + jid + "/ret/")) })
	})
}
