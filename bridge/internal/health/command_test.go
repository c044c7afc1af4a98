//go:build unix

package health

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAReadyCommandLeavesNoChildAndSaysWhatItPrinted(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, timeOut := context.WithCancel(t.Context())
	defer timeOut()
	outcome := make(chan error, 1)
	go func() { outcome <- runCommand(ctx, "echo no gitfs yet; sleep 3600 >"+pipe+" & wait") }()
	held, err := os.Open(pipe) // once the child has its other end
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	timeOut()
	if err := <-outcome; err == nil || !strings.Contains(err.Error(), "no gitfs yet") {
		t.Errorf("it ended with %v", err)
	}
	_ = held.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(held); err != nil {
		t.Errorf("the child lives on: %v", err)
	}
}
