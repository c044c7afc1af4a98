//go:build unix

package bridge

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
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

func TestStrangersMakeRoomForLaterOnes(t *testing.T) {
	var s strangers
	for i := range maxStrangers {
		if _, evicted := s.add(strconv.Itoa(i)); evicted {
			t.Fatalf("there was no room for %d", i)
		}
	}
	if _, evicted := s.add("0"); evicted {
		t.Error("a repeat took a place")
	}
	if oldest, _ := s.add("late"); oldest != "0" {
		t.Errorf("%q made room", oldest)
	}
}
