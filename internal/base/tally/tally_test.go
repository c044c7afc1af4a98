package tally_test

import (
	"io"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
)

func TestAFloodIsCountedButDoesNotFillTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		events := tally.New(slog.New(slog.NewTextHandler(&log, nil)))
		for range 1000 {
			events.Note("flood", io.EOF)
		}
		if lines := strings.Count(log.String(), "\n"); lines == 0 || lines > 30 {
			t.Errorf("the flood wrote %d lines", lines)
		}
		events.Note("rare", io.EOF, "minion", "web")
		time.Sleep(time.Second)
		events.Note("flood", io.EOF)
		for _, want := range []string{"msg=rare minion=web error=EOF count=1\n", "msg=flood error=EOF count=1001\n"} {
			if !strings.Contains(log.String(), want) {
				t.Errorf("the log lacks %q", want)
			}
		}
		if got := events.Counts(); !maps.Equal(got, map[string]uint64{"flood": 1001, "rare": 1}) {
			t.Errorf("counted %v", got)
		}
	})
}
