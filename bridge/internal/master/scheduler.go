package master

import (
	"context"
	"slices"
	"sync"
)

// Class is a kind of request, with a queue of its own.
type Class int

// The classes.
const (
	Reports Class = iota // returns and events
	Queries              // pillar, files and the rest
)

// reportsInARow keeps a flood of returns from shutting queries out altogether.
const reportsInARow = 8

// NoMinion starts the name under which work for several takes its turn. No id has a NUL.
const NoMinion = "\x00"

// Scheduler hands out turns at the master: a bounded number at once, reports
// first, and to minions in rotation however much each has waiting.
type Scheduler struct {
	mu      sync.Mutex
	lines   [2]line
	running int
	slots   int
	streak  int
}

type line struct {
	slots, each int // the most that the class, and one minion in it, may have
	running     int
	byMinion    map[string]int
	order       []string
	waiting     map[string][]chan struct{}
}

// NewScheduler returns a scheduler for a master with so many workers.
func NewScheduler(workers int) *Scheduler {
	slots := 2 * workers
	s := &Scheduler{slots: slots}
	for c := range s.lines {
		s.lines[c] = line{slots: slots, each: max(1, slots/4), byMinion: map[string]int{}, waiting: map[string][]chan struct{}{}}
	}
	s.lines[Queries].slots = max(1, workers-1) // slow pillars never take every worker
	return s
}

// Turn waits until minion may call the master.
func (s *Scheduler) Turn(ctx context.Context, c Class, minion string) (release func(), err error) {
	l, granted := &s.lines[c], make(chan struct{})
	release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running, l.running = s.running-1, l.running-1
		l.byMinion[minion]--
		if l.byMinion[minion] == 0 {
			delete(l.byMinion, minion)
		}
		s.dispatch()
	}
	s.mu.Lock()
	l.waiting[minion] = append(l.waiting[minion], granted)
	if len(l.waiting[minion]) == 1 {
		l.order = append(l.order, minion)
	}
	s.dispatch()
	s.mu.Unlock()
	select {
	case <-granted:
		return release, nil
	case <-ctx.Done():
	}
	if !s.withdraw(l, minion, granted) {
		release()
	}
	return nil, context.Cause(ctx)
}

// IsBehind reports whether more than one minion waits for a turn.
func (s *Scheduler) IsBehind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.lines[Reports].order)+len(s.lines[Queries].order) > 1
}

func (s *Scheduler) withdraw(l *line, minion string, granted chan struct{}) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(l.waiting[minion], granted)
	if i < 0 {
		return false
	}
	l.waiting[minion] = slices.Delete(l.waiting[minion], i, i+1)
	if len(l.waiting[minion]) == 0 {
		delete(l.waiting, minion)
		l.order = slices.DeleteFunc(l.order, func(other string) bool { return other == minion })
	}
	return true
}

func (s *Scheduler) dispatch() {
	for ; s.running < s.slots; s.running++ {
		switch {
		case s.streak < reportsInARow && s.lines[Reports].grant():
			s.streak++
		case s.lines[Queries].grant(), s.lines[Reports].grant():
			s.streak = 0
		default:
			return
		}
	}
}

func (l *line) grant() bool {
	i := slices.IndexFunc(l.order, func(minion string) bool { return l.byMinion[minion] < l.each })
	if i < 0 || l.running >= l.slots {
		return false
	}
	minion := l.order[i]
	copy(l.order[1:], l.order[:i]) // those passed over keep their places
	l.order = l.order[1:]
	close(l.waiting[minion][0])
	l.waiting[minion] = l.waiting[minion][1:]
	if len(l.waiting[minion]) == 0 {
		delete(l.waiting, minion)
	} else {
		l.order = append(l.order, minion)
	}
	l.running++
	l.byMinion[minion]++
	return true
}
