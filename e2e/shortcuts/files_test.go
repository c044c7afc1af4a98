package shortcuts

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim"
)

const chunkSize = 1 << 18

// read returns up to so many chunks of the file, from the end of have.
func read(t *testing.T, m *minionshim.Simulated, have []byte, chunks int) []byte {
	for range chunks {
		v, err := m.Ask(t.Context(), salt.Map{
			{Key: "path", Value: salt.Str("big")}, {Key: "saltenv", Value: salt.Str("base")},
			{Key: "cmd", Value: salt.Str("_serve_file")}, {Key: "loc", Value: salt.Int(int64(len(have)))},
		})
		reply, _ := salt.ParseMap(v)
		data, ok := reply.Get("data").Bytes()
		if !ok {
			t.Errorf("the answer was %.100q, %v", v, err)
		}
		have = append(have, data...)
		if len(data) == 0 {
			break
		}
	}
	return have
}

func TestAChangedFileIsNeverServedStale(t *testing.T) {
	const whole = 100
	s := newSite(t, labtest.New(t), 8, "file_buffer_size: 262144\n", "--log-level", "debug")
	path, all := filepath.Join(s.Files(labtest.Fleet), "big"), s.simulated.Minions()
	write := func(letter string) []byte {
		content := strings.Repeat(letter, 3*chunkSize+5)
		s.Write(path, content)
		return []byte(content)
	}
	allGet := func(want []byte, when string) {
		var fetches sync.WaitGroup
		for _, m := range all {
			fetches.Go(func() {
				if got := read(t, m, nil, whole); !bytes.Equal(got, want) {
					t.Errorf("%s, %s got %d bytes that start with %.1q", when, m.ID(), len(got), got)
				}
			})
		}
		fetches.Wait()
	}
	first := write("a")
	allGet(first, "at first")
	allGet(first, "again")
	if n := strings.Count(s.master.Bridge.Log(), "file read for the cache"); n != 1 {
		t.Errorf("the file was read %d times for the cache", n)
	}

	begun := read(t, all[0], nil, 1)
	second := write("b")
	if got := read(t, all[0], begun, whole); !bytes.Equal(got, first) {
		t.Error("a transfer that had begun did not keep to its content, so it was not from the cache")
	}
	read(t, all[1], nil, 1) // one that is given up must not serve the next
	third := write("c")
	allGet(third, "after a change")

	// Salt keeps its hash while the mtime is the same, and has the ctime in seconds.
	info, err := os.Stat(path)
	s.Check(err)
	s.Until("a second has passed", func() error { return lab.Unless(time.Since(info.ModTime()) > 1100*time.Millisecond, "it has not") })
	write("b")
	s.Check(os.Chtimes(path, time.Time{}, info.ModTime()))
	allGet(second, "after a change that kept the size and mtime")

	s.Check(os.Remove(path))
	allGet(nil, "after its removal")
}
