package gateway

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// logOf returns a fleet with a job for each letter, which is also its frame. Each is issued a second after the last,
// and waits for a minute.
func logOf(t *testing.T, letters string, hint func(letter rune) target.Hint) *fleet {
	f := newFleet(identity.DefaultFleet, nil, &share.Pool{Size: maxLogBytes})
	for _, letter := range letters {
		time.Sleep(time.Second)
		j := &job{id: message.JobID{byte(letter)}, frame: []byte{byte(letter)}, issued: time.Now(), target: hint(letter)}
		j.expires = j.issued.Add(time.Minute)
		if _, added, err := f.append(j); !added {
			t.Fatalf("job %c was not added: %v", letter, err)
		}
	}
	return f
}

func toAll(rune) target.Hint { return target.Hint{} }

func joined(t *testing.T, f *fleet, cursor byte, credit int) *session {
	s := &session{fleet: f, name: identity.NewName(identity.Minion, "", "web1"), listed: target.KeyOf("web1"), credit: credit}
	s.claim.holds = true
	last := message.JobID{cursor}
	if err := f.add(s, last[:], 100); err != nil {
		t.Fatal(err)
	}
	return s
}

func wantDue(t *testing.T, what string, s *session, want string) {
	t.Helper()
	if got := string(s.fleet.due(s, nil)); got != want {
		t.Errorf("%s: it is sent %q, want %q", what, got, want)
	}
}

func TestAShimIsSentWhatItMissedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		f := logOf(t, "abcd", toAll)
		wantDue(t, "after its cursor", joined(t, f, 'b', 9), "cd")
		wantDue(t, "with an unknown cursor", joined(t, f, 'z', 9), "abcd")

		slow := joined(t, f, 0, 3)
		wantDue(t, "as far as it has room", slow, "abc")
		slow.credit = 1
		wantDue(t, "once it has more", slow, "d")

		late := joined(t, f, 0, 9)
		late.admitted = began.Add(2500 * time.Millisecond)
		wantDue(t, "since it was admitted", late, "cd")

		time.Sleep(58500 * time.Millisecond)
		f.dropExpiredJobs()
		wantDue(t, "once some have expired", joined(t, f, 0, 9), "cd")
	})
}

func TestOnlyAMandateGetsTheJobsOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := logOf(t, "wd", func(letter rune) target.Hint { return target.Hint{Glob: string(letter) + "*"} })
		wantDue(t, "a minion", joined(t, f, 0, 9), "w")
		syndic := joined(t, f, 0, 9)
		syndic.hasMandate = true
		wantDue(t, "a syndic", syndic, "wd")
	})
}

func TestOneFleetsJobsLeaveMemoryForAnother(t *testing.T) {
	memory := &share.Pool{Size: maxLogBytes}
	fill := func(f *fleet) (jobs int) {
		for {
			if _, added, _ := f.append(&job{id: message.JobID{byte(jobs)}, size: maxLogBytes / 64, frame: []byte("expired")}); !added {
				return jobs
			}
			jobs++
		}
	}
	first, second := newFleet("a", &writers{}, memory), newFleet("b", &writers{}, memory)
	if a, b := fill(first), fill(second); a != 32 || b != 16 {
		t.Errorf("of 64 places, the first fleet got %d and the second %d", a, b)
	}
	first.dropExpiredJobs()
	second.dropExpiredJobs()
	if memory.Taken() != 0 {
		t.Errorf("expired jobs still take %d bytes", memory.Taken())
	}
}

func TestACancellationThatComesBeforeItsJobHolds(t *testing.T) {
	f := newFleet(identity.DefaultFleet, nil, &share.Pool{Size: maxLogBytes})
	cancelled, other := &job{id: message.JobID{1}, frame: []byte("job")}, &job{id: message.JobID{2}, frame: []byte("job")}
	f.cancel(cancelled.id)
	for _, j := range []*job{cancelled, other} {
		if _, _, err := f.append(j); err != nil {
			t.Fatal(err)
		}
	}
	if string(cancelled.frame) != string(wire.Frame{Cancel: cancelled.id[:]}.Encode()) {
		t.Errorf("shims are sent %q for the cancelled job", cancelled.frame)
	}
	if string(other.frame) != "job" {
		t.Errorf("shims are sent %q for the other job", other.frame)
	}
}
