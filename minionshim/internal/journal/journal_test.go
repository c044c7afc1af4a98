package journal

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/minionshim/internal/clock"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func reopen(t testing.TB, dir string) *Journal {
	t.Helper()
	j, err := Open(filepath.Join(dir, "jobs.log"), slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(j.Close)
	return j
}

func someJob(n byte, issued time.Time) (message.JobHead, Entry) {
	head := message.JobHead{ID: message.JobID{n}, JID: string('a' + rune(n)), Bridge: "b", Issued: issued, Expires: issued.Add(time.Minute)}
	return head, Entry{ID: head.ID, JID: head.JID, Bridge: head.Bridge, Issued: issued, Expires: head.Expires, Verdict: message.Unknown}
}

func isFresh(j *Journal, head message.JobHead) bool {
	fresh, _ := j.MayRun(head, clock.Reading{Said: time.Now(), Asked: time.Now()})
	return fresh
}

func TestACrashAtHandOverIsUnknownAndNeverRepeated(t *testing.T) {
	dir := t.TempDir()
	head, entry := someJob(1, time.Now())
	j := reopen(t, dir)
	must(t, j.Reserve(entry))
	if early := j.unreported(); len(early) > 0 {
		t.Errorf("reported %v during the hand-over", early)
	}
	j = reopen(t, dir)
	if got := j.unreported(); isFresh(j, head) || len(got) != 1 || got[0].Verdict != message.Unknown {
		t.Errorf("after the crash the journal has %v", got)
	}
}

// A job may be forgotten only if its own record is the one that was cut short.
func TestJournalSurvivesAnyCutOrFlippedByte(t *testing.T) {
	dir := t.TempDir()
	first, entry := someJob(1, time.Now().Add(-time.Second))
	j := reopen(t, dir)
	must(t, j.Reserve(entry))
	safe := int(j.file.size)
	_, entry = someJob(2, time.Now().Add(-time.Second/2))
	must(t, j.Reserve(entry))
	j.file.close() // as a crash does; Windows replaces no file that is open
	path := filepath.Join(dir, "jobs.log")
	whole, err := os.ReadFile(path)
	must(t, err)
	for i := len(logMagic); i < len(whole); i += 5 {
		flipped := slices.Clone(whole)
		flipped[i] ^= 0x40
		for _, data := range [][]byte{flipped, whole[:max(i, safe)]} {
			must(t, os.WriteFile(path, data, 0o600))
			j := reopen(t, dir)
			later, entry := someJob(3, time.Now().Add(time.Second))
			if isFresh(j, first) || !isFresh(j, later) {
				t.Fatalf("damage at byte %d lets an old job run, or bars a new one", i)
			}
			must(t, j.Reserve(entry))
			j.file.close()
			if isFresh(reopen(t, dir), later) {
				t.Fatalf("a record written after damage at byte %d is lost", i)
			}
		}
	}
}

func TestTidyingKeepsOldJobsBarredAndLongOnesKnown(t *testing.T) {
	dir := t.TempDir()
	j, start := reopen(t, dir), time.Now().Add(-time.Hour)
	var heads []message.JobHead
	for n := range byte(200) {
		head, entry := someJob(n, start.Add(time.Duration(n)*time.Second))
		heads, entry.Verdict = append(heads, head), message.Delivered
		must(t, j.Decide(entry))
		if n > 0 {
			must(t, j.Returned(entry.JID, 1, nil, false))
		}
		must(t, j.reported(j.unreported()))
	}
	must(t, j.tidy(clock.Reading{Said: time.Now(), Asked: time.Now()}))
	j = reopen(t, dir)
	if slices.ContainsFunc(heads, func(h message.JobHead) bool { return isFresh(j, h) }) || j.Find(heads[0].JID).Bridge != "b" ||
		j.file.records > 3 {
		t.Errorf("the journal has %d records: %v", j.file.records, j.jobs)
	}
}

func FuzzLog(f *testing.F) {
	_, entry := someJob(1, time.Unix(1e9, 0))
	f.Add(appendRecord([]byte(logMagic), record{Job: &entry}))
	f.Add(appendRecord([]byte(logMagic), record{Latest: map[string]time.Time{"b": entry.Issued}})[:30])
	f.Fuzz(func(t *testing.T, data []byte) {
		records, again := 0, 0
		whole, err := parseLog(data, func(record) { records++ })
		if err != nil {
			return
		}
		if _, err := parseLog(appendRecord(slices.Clone(data[:whole]), record{}), func(record) { again++ }); err != nil || again != records+1 {
			t.Fatalf("%d records, and %d after one more: %v", records, again, err)
		}
	})
}
