package onesalt

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// customer keeps starting jobs and looking them up, with one login.
type customer struct {
	client client
	rounds atomic.Int64
	stop   atomic.Bool

	jids   []string // by round
	errors []error
}

func (c *customer) run() {
	for n := 0; !c.stop.Load(); n++ {
		if err := c.round(n); err != nil {
			c.errors = append(c.errors, fmt.Errorf("round %d: %w", n, err))
		}
		c.rounds.Add(1)
	}
}

func (c *customer) round(n int) error {
	jid, err := c.client.first("/", lowstate("local_async", "*", "event.send", fmt.Sprintf("deploy/%04d", n)), "jid")
	c.jids = append(c.jids, jid)
	if err != nil {
		return err
	}
	job, err := c.client.call("/jobs/"+jid, "")
	if err != nil || !strings.Contains(job, `"Function":"event.send"`) {
		return fmt.Errorf("look %s up: %.300s: %w", jid, job, err)
	}
	echo, err := c.client.call("/", lowstate("local", "*", "test.echo", "hello"))
	if err != nil || echo != `{"return":[{"east1":"hello","west1":"hello"}]}` {
		return fmt.Errorf("wait for a job: %.300s: %w", echo, err)
	}
	return nil
}

const (
	period   = 15 * time.Second
	schedule = "schedule: {tick: {function: saltgate.once, args: [note.write, tick], seconds: 15}}\n"
)

func TestEveryMasterIsReplacedUnderAClient(t *testing.T) {
	labtest.NeedLong(t)
	s := newSite(t, "rest_cherrypy")
	regions := []string{"east", "west"}
	s.Admin("ca", "init", "--url", s.URL)
	nodes := s.StartCluster()
	s.StartCA("--nats-url", lab.URLs(nodes, 2))
	flagsOf := func(region int) []string {
		return []string{"--region", regions[region], "--nats-url", lab.URLs(nodes, region)}
	}
	urls := []string{s.URL, "https://" + s.Addr()}
	for region, name := range regions {
		s.Proxy(urls[region], s.AddGateway(append(flagsOf(region), "--plain-http")...))
		s.NewMinion(labtest.Fleet, name+"1", "").Join("--url", urls[region]).Start()
	}
	began := time.Now()
	for i := range 4 {
		s.addMaster(schedule, flagsOf(i%2)...)
		s.Settle()
	}
	first := s.Masters
	s.startBalancer(2 * len(first))
	s.awaitBalanced(true, first...)
	first[0].AwaitPing(s.Minions...)

	c := &customer{client: s.login(s.apiURL)}
	events := s.follow(c.client)
	var working sync.WaitGroup
	working.Go(c.run)
	defer working.Wait()
	defer c.stop.Store(true)
	awaitRounds := func() {
		want := c.rounds.Load() + 3
		s.Until("the client has gone on", func() error { return lab.Unless(c.rounds.Load() >= want, "it has not") })
	}
	for i, old := range first {
		awaitRounds()
		s.awaitBalanced(true, s.addMaster(schedule, flagsOf(i%2)...))
		s.Want("the exit status of the bridge of "+old.ID, fmt.Sprint(old.Bridge.Stop()), "0")
		s.remove(old)
		s.Admin("ca", "revoke", "--role", "bridge", old.ID) // which changes the fleet's keys
	}
	awaitRounds()
	c.stop.Store(true)
	working.Wait()

	for _, err := range c.errors {
		s.Errorf("%v", err)
	}
	var reactions []string
	missed, gaps, wasWhole := 0, 0, true
	for n, jid := range c.jids {
		tag := fmt.Sprintf("deploy/%04d", n)
		reactions = append(reactions, tag+" east1", tag+" west1")
		s.comesToHave("job "+jid, `"return":[{"east1":true,"west1":true}]`, func() string { return s.must(c.client.call("/jobs/"+jid, "")) })
		if events.count(tag) > len(s.Minions) {
			s.Errorf("/events has %s %d times", tag, events.count(tag))
		}
		isWhole := events.count(tag) == len(s.Minions)
		if wasWhole && !isWhole {
			gaps++
		}
		missed, wasWhole = missed+len(s.Minions)-events.count(tag), isWhole
	}
	s.Want("the reactions", s.notes("reactions", "deploy/"), strings.Join(reactions, "\n"))
	s.Want("reactions to a loss", s.notes("reactions", "salt/presence/change  "), "")
	// Without saltgate.once there would be four times as many.
	runs, periods := strings.Count(s.notes("ran", "tick"), "tick"), int(time.Since(began)/period)
	if runs < periods/4 || runs > periods*10/9+1 {
		s.Errorf("the schedule has run %d times in %d periods", runs, periods)
	}
	t.Logf("the schedule has run %d times in %d periods", runs, periods)
	events.update(func() {
		s.Want("refusals of /events", fmt.Sprint(events.refusals), "[]")
		if reconnects := events.connections - 1; reconnects == 0 || gaps > reconnects || !wasWhole {
			s.Errorf("/events has %d gaps, for %d reconnections; it has the last round: %t", gaps, reconnects, wasWhole)
		}
		t.Logf("/events reconnected %d times, and missed %d of %d events", events.connections-1, missed, len(reactions))
	})
}
