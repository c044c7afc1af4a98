package fault_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/fault"
)

func TestTheHintNearestTheCauseWins(t *testing.T) {
	inner := fault.New("near", "read: %w", io.EOF)
	outer := fault.WithHint(fault.New("far", "load: %w", fmt.Errorf("parse: %w", inner)), "farther")
	if fault.Hint(outer) != "near" || outer.Error() != "load: parse: read: EOF" || !errors.Is(outer, io.EOF) {
		t.Errorf("got %q with hint %q", outer, fault.Hint(outer))
	}
}

func TestNoErrorStaysNoError(t *testing.T) {
	if err := fault.WithHint(nil, "hint"); err != nil || fault.Hint(nil) != "" {
		t.Errorf("got %v", err)
	}
}

func TestALogLineHasTheHint(t *testing.T) {
	for want, err := range map[string]error{"error=EOF\n": io.EOF, "error=EOF hint=retry\n": fault.WithHint(io.EOF, "retry")} {
		var line strings.Builder
		slog.New(slog.NewTextHandler(&line, nil)).Warn("failed", fault.Attr(err))
		if !strings.HasSuffix(line.String(), "msg=failed "+want) {
			t.Errorf("got %q, want %q", line.String(), want)
		}
	}
}

func TestTheCauseNearestTheFaultWins(t *testing.T) {
	err := fault.NoGateway.Wrap(fmt.Errorf("dial: %w", fault.DNS.New("near", "look up: %w", io.EOF)))
	if fault.CauseOf(err) != fault.DNS || fault.Hint(err) != "near" || !errors.Is(err, io.EOF) || fault.DNS.Wrap(nil) != nil {
		t.Errorf("got %q with cause %q", err, fault.CauseOf(err))
	}
	var line strings.Builder
	slog.New(slog.NewTextHandler(&line, nil)).Warn("failed", fault.Attr(err))
	if !strings.HasSuffix(line.String(), " cause=dns hint=near\n") {
		t.Errorf("got %q", line.String())
	}
}

func TestAPeersUnknownCauseIsLeftOut(t *testing.T) {
	if cause := fault.CauseOf(fault.Cause("\x1b[2J").Wrap(io.EOF)); cause != "" {
		t.Errorf("got %q", cause)
	}
}
