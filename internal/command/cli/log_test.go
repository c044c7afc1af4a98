package cli

import (
	"os"
	"path/filepath"
	"testing"
)

func TestALogFileKeepsOneFullFileBeside(t *testing.T) {
	log := logFile{filepath.Join(t.TempDir(), "log"), 8}
	for _, line := range []string{"one\n", "two\n", "three\n", "4\n", "five\n"} {
		if _, err := log.Write([]byte(line)); err != nil {
			t.Fatal(err)
		}
	}
	now, _ := os.ReadFile(log.path)
	old, _ := os.ReadFile(log.path + ".1")
	if string(now) != "five\n" || string(old) != "three\n4\n" {
		t.Errorf("the log has %q, and the one before %q", now, old)
	}
}
