package kinds

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
)

type step string

const (
	ping      step = "ping"
	list      step = "a list target"
	pillar    step = "pillar"
	state     step = "a state"
	binary    step = "bytes"
	event     step = "an event"
	call      step = "`salt-call`"
	restarted step = "a job after a restart"
)

const (
	secret   = "s3cret"
	notUTF8  = "\xff\xfe\x00caf\xe9"
	noAnswer = "(no answer)"
	// grace is how long a minion that should stay silent gets, after the others have answered.
	grace = 10 * time.Second
)

var (
	steps    = []step{ping, list, pillar, state, binary, event, call, restarted}
	expected = map[step]string{
		ping:      "true",
		list:      "listed",
		pillar:    "true", // Salt 3008 would hide the value
		state:     notUTF8,
		binary:    notUTF8,
		event:     "1 green",
		call:      "true",
		restarted: "again",
	}
)

// subject is one minion in the exercise, and what came of each step.
type subject struct {
	*lab.Minion
	silent []step // in which no answer is expected
	noCall bool
	got    map[step]string
}

// side is the masters and minions of one way to connect.
type side struct {
	*lab.Lab
	masters  []*lab.Master
	buses    []*lab.Events
	subjects []*subject
}

func writeFiles(l *lab.Lab) {
	l.SetPillar(labtest.Fleet, "secret: "+secret+"\n")
	l.Write(filepath.Join(l.Files(labtest.Fleet), "payload"), notUTF8)
	l.Write(
		filepath.Join(l.Files(labtest.Fleet), "copy.sls"),
		l.Path("copied-{{ opts.id }}")+":\n  file.managed: [source: 'salt://payload']\n",
	)
}

// newMaster configures a master of that Salt with these settings.
func newMaster(l *lab.Lab, s lab.Salt, config string) *lab.Master {
	m := l.NewMaster(labtest.Fleet)
	m.Salt, m.Daemon.Args[0] = s, filepath.Join(s.Dir, "salt-master")
	l.Write(filepath.Join(m.Dir, "master.d", "kind.conf"), "worker_threads: 2\n"+config)
	return m
}

func newMinion(l *lab.Lab, s lab.Salt, id, config string) *lab.Minion {
	m := l.NewMinion(labtest.Fleet, id, config)
	m.Salt, m.Daemon.Args[0] = s, filepath.Join(s.Dir, "salt-minion")
	return m
}

// direct points a minion at a master, and has it come back quickly.
func direct(port int) string {
	return fmt.Sprintf(
		"master_port: %d\npublish_port: %d\nacceptance_wait_time: 2\nrandom_reauth_delay: 1\n"+
			"recon_default: 250\nrecon_max: 1000\nmaster_tries: -1\nauth_timeout: 20\n",
		port, port-1,
	)
}

func (s *side) listen() {
	s.buses = nil
	for _, m := range s.masters {
		s.buses = append(s.buses, m.Listen())
	}
}

func (s *side) tagged(tag string) (all []salt.Map) {
	for _, bus := range s.buses {
		all = append(all, bus.Tagged(tag)...)
	}
	return all
}

func (s *side) awaitEvent(tag string) {
	s.Helper()
	s.Until(tag+" is fired", func() error { return lab.Unless(len(s.tagged(tag)) > 0, "it is not") })
}

// await waits until has holds for all that should answer, or for patience. It
// does not fail: silence is a result.
func (s *side) await(at step, patience time.Duration, has func(id string) bool) bool {
	wait := func(d time.Duration, evenSilent bool) bool {
		lacking := func(m *subject) bool {
			return !has(m.ID) && (evenSilent || !slices.Contains(m.silent, at) && m.got[ping] != noAnswer)
		}
		for end := time.Now().Add(d); slices.ContainsFunc(s.subjects, lacking); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(end) {
				return false
			}
		}
		return true
	}
	if !wait(patience, false) {
		return false
	}
	wait(grace, true)
	return true
}

func show(v salt.Value) string {
	if is, ok := v.Bool(); ok {
		return fmt.Sprint(is)
	}
	if text, ok := v.Bytes(); ok {
		return string(text)
	}
	return fmt.Sprintf("%q", v)
}

// returned reads a return from the event bus, where its bytes are intact.
func returned(bus *lab.Events, jid, id string) (got string, ok bool) {
	for _, data := range bus.Tagged("salt/job/" + jid + "/ret/") {
		if data.Get("id").Text() == id {
			got, ok = got+show(data.Get("return")), true // a repeat shows as a difference
		}
	}
	return got, ok
}

// job publishes one job on each of these masters, and notes what each minion returned.
func (s *side) job(at step, masters []int, args ...string) (jid string) {
	s.Helper()
	for _, i := range masters {
		i %= len(s.masters)
		jid = s.masters[i].Async(args...)
		s.collect(at, s.buses[i], jid)
	}
	return jid
}

func (s *side) collect(at step, bus *lab.Events, jid string) {
	s.await(at, lab.Patience/2, func(id string) bool { _, ok := returned(bus, jid, id); return ok })
	for _, m := range s.subjects {
		got, ok := returned(bus, jid, m.ID)
		if !ok {
			got = noAnswer
		}
		if before := m.got[at]; before != "" && before != got {
			got = before + ", then " + got
		}
		m.got[at] = got
	}
}

// exercise runs every step but the last. Two masters take turns.
func (s *side) exercise() {
	s.Helper()
	var ids []string
	for _, m := range s.subjects {
		ids, m.got = append(ids, m.ID), map[step]string{}
	}
	each, first, second := []int{0, 1}[:len(s.masters)], []int{0}, []int{1}
	s.job(ping, each, "*", "test.ping")
	s.job(list, each, "-L", strings.Join(ids, ","), "test.echo", "listed")
	s.job(pillar, first, "*", "match.pillar", "secret:"+secret)
	s.job(state, second, "*", "state.apply", "copy")
	s.job(binary, first, "*", "file.read", filepath.Join(s.Files(labtest.Fleet), "payload"), "binary=True")
	s.job(event, second, "*", "event.send", "myco/hello", "colour=green")
	colours := func(id string) (found []string) {
		for _, e := range s.tagged("myco/hello") {
			if data, _ := salt.ParseMap(e.Get("data")); e.Get("id").Text() == id {
				found = append(found, data.Get("colour").Text())
			}
		}
		return found
	}
	s.await(event, grace*3, func(id string) bool { return colours(id) != nil })
	for _, m := range s.subjects {
		m.got[event] = fmt.Sprint(len(colours(m.ID)), " ", strings.Join(colours(m.ID), ""))
		if copied, err := os.ReadFile(s.Path("copied-" + m.ID)); err == nil && m.got[state] != noAnswer {
			m.got[state] = string(copied)
		}
		_ = os.Remove(s.Path("copied-" + m.ID)) // for the other side
		if !m.noCall {
			r := m.TryCall("match.pillar", "secret:"+secret)
			m.got[call] = cmp.Or(strings.TrimSuffix(strings.TrimPrefix(r.Out, `{"local": `), `}`), r.Err)
		}
	}
}

// restartShims ends the exercise with one job, published while they are down.
func (s *side) restartShims() {
	var stopped []*lab.Process
	for _, m := range s.subjects {
		if m.Shim.Running() {
			m.Shim.Stop()
			stopped = append(stopped, m.Shim)
		}
	}
	jid := s.masters[0].Async("*", "test.echo", "again")
	for _, shim := range stopped {
		shim.Start()
	}
	s.collect(restarted, s.buses[0], jid)
	for _, m := range s.subjects {
		if m.got[restarted] == noAnswer && strings.Contains(m.Daemon.Log(), signInRace) {
			s.Logf("%s ran into Salt's issue 67947, and is restarted", m.ID)
			s.reviveAndAsk(m)
		}
	}
}

// signInRace is what a minion on tcp logs when two of its sign-ins cross.
const signInRace = "'AsyncAuth' object has no attribute '_creds'"

func (s *side) reviveAndAsk(m *subject) {
	tag := "salt/minion/" + m.ID + "/start"
	before := len(s.tagged(tag))
	m.Daemon.Kill()
	_ = os.Remove(filepath.Join(m.Dir, "var", "run", "salt-minion.pid")) // or it takes a dying child for itself
	m.Daemon.Start()
	s.Until(m.ID+" starts again", func() error { return lab.Unless(len(s.tagged(tag)) > before, "it has not") })
	jid := s.masters[0].Async(m.ID, "test.echo", "again")
	s.Until(m.ID+" answers", func() error {
		got, ok := returned(s.buses[0], jid, m.ID)
		m.got[restarted] = got
		return lab.Unless(ok, "it has not")
	})
}

// restartMaster ends it with as many as it takes, as Salt loses those that a minion is away for.
func (s *side) restartMaster() {
	s.masters[0].Daemon.Kill()
	s.Check(os.Remove(filepath.Join(s.masters[0].Dir, "sock", "master_event_pub.ipc"))) // a dying child may still accept on it
	s.masters[0].Daemon.Start()
	s.listen()
	var jids []string
	has := func(id string) bool {
		for _, jid := range jids {
			if got, _ := returned(s.buses[0], jid, id); got == expected[restarted] {
				return true
			}
		}
		return false
	}
	for end, back := time.Now().Add(lab.Patience), false; !back && time.Now().Before(end); {
		if _, jid, ok := strings.Cut(s.masters[0].Try("salt", "--async", "*", "test.echo", "again").Out, "job ID: "); ok {
			jids = append(jids, jid)
		}
		back = s.await(restarted, grace/2, has)
	}
	for _, m := range s.subjects {
		m.got[restarted] = map[bool]string{true: expected[restarted], false: noAnswer}[has(m.ID)]
		// On tcp a minion may subscribe under the old key, and then waits for ever.
		if !has(m.ID) && strings.Contains(s.masters[0].Daemon.Log(), "in presence_callback") {
			m.silent = append(slices.Clip(m.silent), restarted)
		}
	}
}

// compare fails the test for any result that was not foreseen, and returns the table's words.
func compare(l *lab.Lab, stock, through *subject) string {
	l.Helper()
	var both, alone, wrong []string
	for _, at := range steps {
		if at == call && stock.noCall {
			continue
		}
		foreseen := func(m *subject) bool { return (m.got[at] != expected[at]) == slices.Contains(m.silent, at) }
		switch a, b := stock.got[at], through.got[at]; {
		case !foreseen(stock) || !foreseen(through) || b != expected[at] && a != b:
			l.Errorf("%s, %s: directly %.600q, through Saltgate %.600q; a success is %q", stock.ID, at, a, b, expected[at])
			wrong = append(wrong, string(at))
		case b != expected[at]:
			both = append(both, string(at))
		case a != b:
			alone = append(alone, string(at))
		}
	}
	if len(alone) == len(steps) {
		alone = []string{"altogether"}
	}
	notes := map[string][]string{"FAILS: ": wrong, "same; stock Salt too fails ": both, "works; only stock Salt fails ": alone}
	var words []string
	for _, note := range slices.Sorted(maps.Keys(notes)) {
		if len(notes[note]) > 0 {
			words = append(words, note+strings.Join(notes[note], ", "))
		}
	}
	return cmp.Or(strings.Join(words, "; "), "same")
}
