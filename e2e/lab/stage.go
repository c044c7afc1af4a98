package lab

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Play is the main function of a program that runs labs. It cleans up however play ends.
func Play(play func(context.Context, *Stage)) {
	s := &Stage{}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { s.exit(130) })
	play(ctx, s)
	s.exit(0)
}

// Stage is a T outside a test.
type Stage struct {
	mu       sync.Mutex
	failed   bool
	cleanups []func()
	ending   sync.Mutex // exit never releases it: whoever ends first, ends the program
}

// Helper does nothing.
func (*Stage) Helper() {}

// Logf prints to standard error.
func (*Stage) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Errorf also makes the program fail.
func (s *Stage) Errorf(format string, args ...any) {
	s.Logf("error: "+format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = true
}

// Fatalf also ends it.
func (s *Stage) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	s.exit(1)
}

// Failed reports whether there has been an error.
func (s *Stage) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}

// Cleanup runs f at the end of the scene, or of the program.
func (s *Stage) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// Scene runs do, and then the cleanups that it added.
func (s *Stage) Scene(do func()) {
	s.mu.Lock()
	before := len(s.cleanups)
	s.mu.Unlock()
	do()
	s.ending.Lock()
	defer s.ending.Unlock()
	s.cleanUpTo(before)
}

func (s *Stage) cleanUpTo(n int) {
	s.mu.Lock()
	cleanups := slices.Clone(s.cleanups[n:])
	s.cleanups = s.cleanups[:n]
	s.mu.Unlock()
	for _, f := range slices.Backward(cleanups) {
		f()
	}
}

func (s *Stage) exit(status int) {
	s.ending.Lock()
	s.cleanUpTo(0)
	if s.Failed() {
		status = 1
	}
	os.Exit(status)
}
