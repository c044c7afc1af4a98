package delivery

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// noise is text that cannot be compressed below size bytes.
func noise(size int) string {
	raw := make([]byte, size)
	rand.Read(raw)
	return base64.RawURLEncoding.EncodeToString(raw)
}

// withArgument runs `salt` with one more argument, too long for a command line.
func withArgument(l *lab.Lab, m *lab.Master, argument string, args ...string) string {
	l.Helper()
	// The flags go there too, as Salt resets all that are not on its input.
	l.Write(l.Path("arguments"), strings.Join(slices.Concat([]string{"-c", m.Dir, "--out=json", "-t", "60"}, args, []string{argument}), "\n"))
	return l.Run("/bin/sh", "-c", `exec "$@" <"$0"`, l.Path("arguments"), filepath.Join(m.Salt.Dir, "salt"), "-c", m.Dir, "--args-stdin")
}

func digest(l *lab.Lab, path string) string {
	l.Helper()
	f, err := os.Open(path)
	l.Check(err)
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	l.Check(err)
	return string(sum.Sum(nil))
}

func TestLargeMessages(t *testing.T) {
	fileSize, returnSize := int64(30_000_000), 5_000_000
	if labtest.Long {
		fileSize, returnSize = 1_000_000_000, 50_000_000
	}
	l := labtest.New(t)
	line := startEdge(l)
	master := l.NewMaster(labtest.Fleet).Configure("max_event_size: 134217728\n").Start()
	addMinion(l, "m", "max_event_size: 134217728\n")
	settle(l)

	argument := "x" + noise(1_000_000)
	if got := lab.Decode[map[string]string](l, withArgument(l, master, argument, "m", "test.echo"))["m"]; got != argument {
		t.Errorf("an argument of %d bytes was echoed as %d others: %.200s", len(argument), len(got), got)
	}

	source, copied := filepath.Join(l.Files(labtest.Fleet), "large.bin"), l.Path("large.bin")
	l.Write(source, "")
	f, err := os.Create(source)
	l.Check(err)
	_, err = io.CopyN(f, rand.Reader, fileSize)
	l.Check(err)
	l.Check(f.Close())
	got := pingDuring(
		l,
		line,
		fileSize,
		"cp.get_file",
		"salt://large.bin",
		copied,
	)
	if got != strconv.Quote(copied) || digest(l, copied) != digest(l, source) {
		t.Errorf("the copy of the file differs; cp.get_file returned %s", got)
	}

	content := noise(returnSize)
	l.Write(l.Path("report"), content)
	if got := pingDuring(l, line, int64(returnSize), "file.read", l.Path("report")); got != strconv.Quote(content) {
		t.Errorf("%d bytes were returned as %d others: %.200s", len(content), len(got), got)
	}

}

// pingDuring pings for as long as a job moves size bytes. The line is slow until
// the first answer, so that one surely had to overtake the transfer.
func pingDuring(l *lab.Lab, line *relay, size int64, args ...string) string {
	l.Helper()
	master, started, before := l.Masters[0], time.Now(), line.carried.Load()
	ping := func() time.Duration {
		asked := time.Now()
		expect(l, master.Command("-t", "60", "m", "test.ping"), lab.Returns{"m": "true"})
		return time.Since(asked).Round(time.Millisecond)
	}
	idle := ping()
	line.set(slow)
	if l.Real { // its programs take seconds to start
		line.set(crawling)
	}
	result := begin(master, append([]string{"-t", "400", "m"}, args...)...)
	l.Until("the transfer is under way", func() error { return lab.Unless(line.carried.Load() > before+200_000, "it is not") })
	first := ping()
	if moved := line.carried.Load() - before; moved >= size {
		l.Errorf("%s: the ping was answered only after all %d bytes", args[0], moved)
	}
	line.set(sound)
	for times := []time.Duration{ping()}; ; times = append(times, ping()) {
		select {
		case got := <-result:
			slices.Sort(times)
			l.Logf(
				"%s moved %d bytes in %s; `salt test.ping` took %s before, %s on the slow line, and then a median of %s and at most %s in %d runs",
				args[0], line.carried.Load()-before, time.Since(started).Round(time.Second/10), idle, first, times[len(times)/2],
				times[len(times)-1], len(times),
			)
			return got["m"]
		default:
		}
	}
}
