package adoption

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

// The lists of salt-key.
const (
	accepted   = "minions"
	unaccepted = "minions_pre"
	rejected   = "minions_rejected"
	nowhere    = ""
)

func (s *site) tryAsk(m *lab.Minion) lab.Result {
	return m.TryJoin("--url", s.URL, "--root", s.root, "--wait", "0s")
}

// ask leaves a request from a minion that has never run, and returns the
// fingerprint that the minion itself reports.
func (s *site) ask(id string) (*lab.Minion, string) {
	s.Helper()
	m := s.NewMinion(labtest.Fleet, id, "id: "+id+"\n")
	joined := s.succeeded(m.TryJoin("--url", s.URL, "--root", s.root))
	finger := lab.Decode[string](s.Lab, m.Call("--local", "key.finger"))
	if len(finger) != 95 || !strings.Contains(joined.Out, finger) {
		s.Fatalf("the key of %s has the fingerprint %q, and join said:\n%s", id, finger, joined.Out)
	}
	return m, finger
}

// awaitListed waits until every master has id in that list and no other.
func (s *site) awaitListed(id, want string) {
	s.Helper()
	for _, master := range s.Masters {
		s.Until(master.ID+" lists "+id+" in "+want, func() error {
			lists := slices.DeleteFunc([]string{accepted, unaccepted, rejected}, func(list string) bool {
				return content(master.Dir, "pki", list, id) == absent
			})
			return lab.Unless(strings.Join(lists, " ") == want, "it is in %q", lists)
		})
	}
}

// shows checks what salt-key tells the person who is to decide.
func (s *site) shows(id, finger string) {
	s.Helper()
	s.awaitListed(id, unaccepted)
	for _, master := range s.Masters {
		lists := lab.Decode[map[string][]string](s.Lab, master.Try("salt-key", "-L").Out)
		fingers := lab.Decode[map[string]map[string]string](s.Lab, master.Try("salt-key", "-f", id).Out)
		if !slices.Contains(lists[unaccepted], id) || fingers[unaccepted][id] != finger {
			s.Errorf("%s has the fingerprint %s, and %s shows %v and %v", id, finger, master.ID, lists, fingers)
		}
	}
}

func awaitProblem(m *lab.Minion, word string) minionshim.Status {
	return m.Await("saying "+word, func(s minionshim.Status) bool {
		return !s.Connected && strings.Contains(s.Problem, word) && s.Hint != ""
	})
}

func TestPendingRequests(t *testing.T) {
	s := newSite(t, labtest.New(t), 2)
	first, second := s.Masters[0], s.Masters[1]

	byKey, finger := s.ask("by-key")
	byKey.Start()
	s.shows(byKey.ID, finger)
	if got := s.awaitEntries(byKey.ID, "pending", 1)[0].Fingerprint; got != finger {
		t.Errorf("the CA shows the fingerprint %s, and the minion %s", got, finger)
	}
	if got := awaitProblem(byKey, "pending").Pending; got != finger {
		t.Errorf("the shim shows the fingerprint %s, and the minion %s", got, finger)
	}
	s.succeeded(second.Try("salt-key", "-y", "-a", byKey.ID))

	// The impostor asks first, so that it is the one which masters list.
	impostor, wrong := s.ask("twin")
	s.shows("twin", wrong)
	twin, right := s.ask("twin")
	all := s.awaitEntries("twin", "pending", 2)
	if !slices.Contains(all, entry{"twin", "pending", right}) || !slices.Contains(all, entry{"twin", "pending", wrong}) {
		t.Errorf("the CA lists %+v", all)
	}
	s.shows("twin", wrong)
	labtest.Refused(t, s.TryAdmin("ca", "accept", "twin"), "--fingerprint")
	s.Admin("ca", "accept", "twin", "--fingerprint", right)
	impostor.Shim.Start()
	twin.Start()

	refusedByKey, _ := s.ask("refused-by-key")
	refusedByCA, _ := s.ask("refused-by-ca")
	s.awaitListed(refusedByKey.ID, unaccepted)
	s.awaitListed(refusedByCA.ID, unaccepted)
	s.succeeded(first.Try("salt-key", "-y", "-r", refusedByKey.ID))
	s.Admin("ca", "reject", refusedByCA.ID)
	for _, m := range []*lab.Minion{refusedByKey, refusedByCA} {
		s.awaitEntries(m.ID, "pending", 0)
		m.Shim.Start()
		awaitProblem(m, "rejected")
		s.awaitListed(m.ID, rejected)
	}

	dropped, finger := s.ask("dropped")
	s.awaitListed(dropped.ID, unaccepted)
	s.succeeded(first.Try("salt-key", "-y", "-d", dropped.ID))
	s.awaitEntries(dropped.ID, "pending", 0)
	s.awaitListed(dropped.ID, nowhere)
	dropped.Shim.Start()
	s.shows(dropped.ID, finger)

	s.awaitListed(byKey.ID, accepted)
	s.awaitListed(twin.ID, accepted)
	s.Settle()
	for _, master := range s.Masters {
		s.awaitAnswer(master, byKey.ID)
		s.awaitAnswer(master, twin.ID)
		master.Ping(byKey, twin)
	}
	if status := impostor.Status(); status.Connected || content(impostor.ShimDir, "cert.pem") != absent {
		t.Errorf("the host that was not chosen has joined: %+v", status)
	}
}

func TestPendingLimits(t *testing.T) {
	s := newSite(t, labtest.New(t), 1, "--max-pending", "1")

	late := s.NewMinion(labtest.Fleet, "late", "id: late\n")
	config := filepath.Join(late.Dir, "minion.d")
	otherCA := s.Path("other-ca")
	s.Run(s.Saltgate, "ca", "init", "--url", s.URL, "--dir", otherCA)
	labtest.Refused(
		t, late.TryJoin("--url", s.URL, "--root", s.Run(s.Saltgate, "ca", "fingerprint", "--dir", otherCA), "--wait", "0s"), "root",
	)
	if got := files(config); len(got) > 0 || len(s.entries(late.ID, "pending")) > 0 {
		t.Errorf("a join with another root left a request, or the files %q", slices.Collect(maps.Keys(got)))
	}

	early, _ := s.ask("early")
	s.succeeded(s.tryAsk(late)) // a stranger is told nothing else
	if audit := s.Admin("ca", "audit"); !strings.Contains(audit, "which is the limit") {
		t.Errorf("the audit log does not say why the request is not listed:\n%s", audit)
	}
	s.succeeded(s.tryAsk(early))
	s.awaitEntries(early.ID, "pending", 1)
	s.awaitEntries(late.ID, "pending", 0)
	s.NewMinion(labtest.Fleet, "with-token", "").Join()
	s.Admin("ca", "accept", early.ID)
	s.succeeded(s.tryAsk(early))
	s.awaitEntries(early.ID, "active", 1)

	s.restartCA("--max-pending", "0")
	labtest.Refused(t, s.tryAsk(late), "requests")

	s.restartCA("--pending-expiry", "3s")
	s.Until("the master lists a request that is soon to expire", func() error {
		r := s.tryAsk(late)
		return lab.Unless(content(s.old.Dir, "pki", unaccepted, late.ID) != absent, "%+v", r)
	})
	s.awaitEntries(late.ID, "pending", 0)
	s.awaitListed(late.ID, nowhere)
	labtest.Refused(t, s.TryAdmin("ca", "accept", late.ID), late.ID)
}
