package trust

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim"
)

func TestMisbehavingGatewayGetsNothingRunOrAnswered(t *testing.T) {
	l := labtest.New(t)
	l.StartCA()
	l.Admin("ca", "fleet", "--job-expiry", "10m")
	twoFleets(l)
	l.Settle()
	l.Admin("ca", "fleet", "other", "--rotate") // a shim does not even look at a manifest that is older than its own
	r := newRogue(t.Context(), l)
	r.capture()
	checkJobs(r)
	checkRequests(r)
	checkReplies(r)
	checkSessionsEnd(r)
}

func checkJobs(r *rogue) {
	master, otherMaster, web1, otherWeb1, web2 := r.Masters[0], r.Masters[1], r.Minions[0], r.Minions[1], r.Minions[2]
	ran := newTrail(r.Lab)
	job := func(m *lab.Master, word string) wire.Frame { return r.job(m, "web1", "file.append", ran.path, word) }
	heldBack, honest := job(master, "held-back"), job(master, "honest")
	r.send(web1, honest)
	ran.await("honest")

	longerLife := job(master, "longer-life")
	otherBody := job(master, "other-body")
	swapped := job(master, "swapped")
	ownKey := job(master, "own-key")
	head, err := message.PeekJob(*longerLife.Job)
	r.Check(err)
	head.Expires = head.Expires.Add(time.Hour)
	longerLife.Job.Head = pack.Encode(head)
	otherBody.Job.Body[len(otherBody.Job.Body)/2] ^= 1
	swapped.Job.Body = honest.Job.Body
	ownKey.Job.Sig, err = seal.Sign(r.cred.Key, "job", ownKey.Job.Head)
	r.Check(err)
	otherManifest := wire.Frame{Manifest: r.roster.Manifest(otherMaster.Fleet).Signed}
	r.send(web1, honest, heldBack, longerLife, otherBody, swapped, ownKey, otherManifest, job(otherMaster, "other-fleet"))
	r.send(otherWeb1, honest)
	r.send(web2, honest) // genuine, and its minion sees that it is not the target
	r.send(web1, job(master, "second"))
	ran.await("honest", "second")
	web1.Await("counting six refusals", func(s minionshim.Status) bool {
		return s.Counters["job not run"] == 6 && s.Counters["manifest not taken"] == 1
	})
	otherWeb1.Shim.Says(`it is for fleet \"default\"`)

	web1.Shim.Kill()
	web1.Shim.Start()
	r.Settle()
	r.send(web1, honest, heldBack, job(master, "third"))
	ran.await("honest", "second", "third")
	r.Admin("ca", "fleet", "--job-expiry", "2s")
	var late wire.Frame
	r.Until("a job has expired", func() error {
		head, _ = message.PeekJob(*cmp.Or(late.Job, honest.Job))
		if head.Expires.Sub(head.Issued) > 2*time.Second {
			late = r.job(master, "web2", "file.append", ran.path, "late")
		}
		return lab.Unless(time.Now().After(head.Expires), "it is good until %s", head.Expires)
	})
	r.send(web2, late)
	web2.Shim.Says("it has expired")
	r.Admin("ca", "fleet", "--job-expiry", "10m")
	r.Until("jobs last long again", func() error {
		head, _ = message.PeekJob(*r.job(master, "web2", "test.ping").Job)
		return lab.Unless(time.Until(head.Expires) > time.Minute, "they do not")
	})
	r.send(web2, r.job(master, "web2", "file.append", ran.path, "fourth"))
	ran.await("honest", "second", "third", "fourth")
}

func checkRequests(r *rogue) {
	web1, otherWeb1, web2 := r.Minions[0], r.Minions[1], r.Minions[2]
	events, otherEvents := r.Masters[0].Listen(), r.Masters[1].Listen()
	web1.Call("pillar.items")
	web1.Call("event.send", "myco/once")
	events.Await("myco/once")
	web1.Await("done with its outbox", func(s minionshim.Status) bool { return s.OutboxMessages == 0 })

	var calls []seenCall
	r.locked(func() { calls = slices.Clone(r.calls) })
	tried := 0
	for _, c := range calls {
		step, err := pack.Decode[message.Step](c.Body)
		r.Check(err)
		if c.from != nameOf(web1) || step.Op != message.Send {
			continue
		}
		tried++
		step.Head[len(step.Head)/2] ^= 1
		altered, elsewhere := wire.Call{Bridge: c.Bridge, Body: pack.Encode(step)}, wire.Call{Bridge: r.Masters[1].ID, Body: c.Body}
		for how, answer := range map[string][]byte{
			"replayed":          r.ask(c.from, c.Call),
			"altered":           r.ask(c.from, altered),
			"as another minion": r.ask(nameOf(web2), c.Call),
			"in another fleet":  r.ask(nameOf(otherWeb1), elsewhere),
		} {
			if p, err := pack.Decode[message.Progress](answer); err != nil || p.State != message.Gone {
				r.Errorf("a request %s got %+v, %v", how, p, err)
			}
		}
	}
	r.Masters[0].Bridge.Kill()
	r.Masters[0].Bridge.Start()
	r.Settle()
	for _, c := range calls {
		if p, _ := pack.Decode[message.Progress](r.ask(c.from, c.Call)); c.Bridge == r.Masters[0].ID && p.State != message.Gone {
			r.Errorf("a request replayed at a restarted bridge got %+v", p)
		}
	}
	web1.Call("event.send", "myco/last")
	events.Await("myco/last")
	if fired := len(events.Tagged("myco/once")) + len(otherEvents.Tagged("myco/")); fired != 1 || tried < 3 {
		r.Errorf("after %d replays the event fired %d times", tried, fired)
	}
}

// checkReplies gives web1 the other fleet's pillar, its own old one, and one
// that is altered, before it lets the true one through.
func checkReplies(r *rogue) {
	web1, otherWeb1 := r.Minions[0], r.Minions[1]
	var recorded [][]byte
	isReply := func(answer []byte) bool {
		p, _ := pack.Decode[message.Progress](answer)
		return p.State == message.Data
	}
	r.locked(func() {
		r.tamper = func(answer []byte) []byte {
			if isReply(answer) {
				recorded = append(recorded, answer)
			}
			return answer
		}
	})
	otherWeb1.Call("pillar.items")
	web1.Call("pillar.items")
	for _, m := range r.Minions {
		m.Await("done with its outbox", func(s minionshim.Status) bool { return s.OutboxMessages == 0 })
	}
	r.SetPillar(web1.Fleet, "fleet: changed\n")
	before := web1.Status().Counters["request is tried again"]
	r.locked(func() {
		altered := slices.Clone(recorded[0])
		altered[len(altered)-1] ^= 1
		lies := [][]byte{recorded[0], recorded[len(recorded)/2], recorded[len(recorded)-1], altered}
		r.tamper = func(answer []byte) []byte {
			if len(lies) > 0 && isReply(answer) {
				answer, lies = lies[0], lies[1:]
			}
			return answer
		}
	})
	if got := web1.Call("pillar.items"); !strings.Contains(got, `"changed"`) {
		r.Errorf("web1 got the pillar %s", got)
	}
	web1.Await("counting the false replies", func(s minionshim.Status) bool { return s.Counters["request is tried again"] > before })
	web1.Shim.Says("the reply is forged or altered")
}

// checkSessionsEnd rotates the fleet's key, as a bridge's revocation does. That bridge may know a session from before.
func checkSessionsEnd(r *rogue) {
	web1 := r.Minions[0]
	before := r.roster.Manifest(web1.Fleet).Value.Epoch.Fleet
	r.Admin("ca", "fleet", web1.Fleet, "--rotate")
	var steps []message.Step
	r.Until("the shim has a session under the new key", func() error {
		web1.Call("pillar.items")
		steps = r.stepsInSessions(web1)
		return lab.Unless(len(steps) > 0 && steps[len(steps)-1].Epoch > before, "it has none")
	})
	epochs := map[string]uint32{}
	for _, step := range steps {
		if first, ok := epochs[string(step.Box)]; ok && first != step.Epoch {
			r.Fatalf("a box of epoch %d is still used in epoch %d", first, step.Epoch)
		}
		epochs[string(step.Box)] = step.Epoch
	}
	if len(epochs) < 2 {
		r.Errorf("the shim has had %d sessions", len(epochs))
	}
}

func (r *rogue) stepsInSessions(m *lab.Minion) (steps []message.Step) {
	var calls []seenCall
	r.locked(func() { calls = slices.Clone(r.calls) })
	for _, c := range calls {
		step, err := pack.Decode[message.Step](c.Body)
		r.Check(err)
		if c.from == nameOf(m) && step.Box != nil {
			steps = append(steps, step)
		}
	}
	return steps
}
