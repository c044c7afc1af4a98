package miniondata

import (
	"slices"

	"github.com/saltgate/saltgate/internal/protocol/message"
)

// task is one minion's facts on one topic, to be compared with what the master has.
type task struct {
	id    string
	topic message.Topic
}

// queue holds each task once, has the mine go first, and lets only one worker at a time have a minion.
type queue struct {
	mines, others []task
	queued        map[task]bool
	busy          map[string]bool

	minesAdded, minesDone uint64
}

func newQueue() queue { return queue{queued: map[task]bool{}, busy: map[string]bool{}} }

func (q *queue) add(t task) {
	if q.queued[t] {
		return
	}
	q.queued[t] = true
	if t.topic == message.Mine {
		q.mines = append(q.mines, t)
		q.minesAdded++
	} else {
		q.others = append(q.others, t)
	}
}

// take returns a task, which the caller must finish.
func (q *queue) take(othersToo bool) (task, bool) {
	t, ok := q.takeFrom(&q.mines)
	if !ok && othersToo {
		return q.takeFrom(&q.others)
	}
	return t, ok
}

func (q *queue) takeFrom(line *[]task) (task, bool) {
	at := slices.IndexFunc(*line, func(t task) bool { return !q.busy[t.id] })
	if at < 0 {
		return task{}, false
	}
	t := (*line)[at]
	copy((*line)[1:], (*line)[:at]) // those passed over keep their places
	*line = (*line)[1:]
	delete(q.queued, t)
	q.busy[t.id] = true
	return t, true
}

func (q *queue) finish(t task) {
	delete(q.busy, t.id)
	if t.topic == message.Mine {
		q.minesDone++
	}
}

func (q *queue) isIdle() bool { return len(q.queued) == 0 && len(q.busy) == 0 }
