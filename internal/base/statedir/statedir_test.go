package statedir_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

func TestAReaderNeverSeesHalfAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	content := func(b byte) []byte { return bytes.Repeat([]byte{b}, 100_000) }
	check(t, statedir.Write(path, content(0), 0o600))
	const last = 10
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for b := byte(1); b <= last; b++ {
			if err := statedir.Write(path, content(b), 0o600); err != nil {
				t.Error(err)
			}
		}
	})
	for !t.Failed() {
		got, err := statedir.Read(path)
		if err != nil || len(got) == 0 || !bytes.Equal(got, content(got[0])) {
			t.Fatalf("read %d bytes, %v", len(got), err)
		}
		if got[0] == last {
			return
		}
	}
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "taken"), 0o700))
	err := statedir.Write(filepath.Join(dir, "taken"), []byte("secret"), 0o600)
	if left, _ := os.ReadDir(dir); err == nil || len(left) != 1 {
		t.Errorf("got %v, and the directory holds %v", err, left)
	}
}

func TestJSONIsPrivateAndVersioned(t *testing.T) {
	type state struct {
		statedir.Format
		Cursor string
	}
	path := filepath.Join(t.TempDir(), "state.json")
	if _, err := statedir.ReadJSON[state](path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	want := state{statedir.Current, "abc"}
	check(t, statedir.WriteJSON(path, want))
	if got, err := statedir.ReadJSON[state](path); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	info, err := os.Stat(path)
	check(t, err)
	if runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %s", info.Mode())
	}
	for text, want := range map[string]string{
		`{"version": 2, "Cursor": []}`: "format version 2",
		`{"version": 1, "Cursor": []}`: "damaged",
		`{"version": 1, "Cur`:          "damaged",
		``:                             "damaged",
	} {
		check(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := statedir.ReadJSON[state](path); fault.Hint(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q and a hint", text, err, want)
		}
	}
}

func TestADirectoryHasOneOwnerAtATime(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "dir")
	release, err := statedir.Claim(dir)
	check(t, err)
	if _, err := statedir.Claim(dir); fault.Hint(err) == "" {
		t.Errorf("a second claim gave %v", err)
	}
	release()
	release, err = statedir.Claim(dir)
	check(t, err)
	release()
}

func TestLockWaitsForItsHolder(t *testing.T) {
	dir := t.TempDir()
	release, err := statedir.Lock(t.Context(), dir, "identity")
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := statedir.Lock(ctx, dir, "identity"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a held lock gave %v", err)
	}
	time.AfterFunc(10*time.Millisecond, release)
	again, err := statedir.Lock(t.Context(), dir, "identity")
	check(t, err)
	again()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
