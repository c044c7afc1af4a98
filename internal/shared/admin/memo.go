package admin

import (
	"sync"
	"time"
)

// maxMemo bounds the jobs of which something is remembered.
const maxMemo = 20_000

// memo remembers something of each job. An older job changes less, and so is remembered for longer. The zero value is ready.
type memo[V any] struct {
	mu   sync.Mutex
	jobs map[memoKey]memoEntry[V]
}

// memoKey has the time, as a fleet's name may pass to another customer.
type memoKey struct {
	fleet, jid, minion string
	issued             int64
}

type memoEntry[V any] struct {
	value V
	until time.Time
}

// get keeps one value for each minion that is asked about, and one for none.
func (m *memo[V]) get(job Job, minion string, load func() (V, error)) (V, error) {
	key := memoKey{job.Fleet, job.JID, minion, job.Issued.UnixNano()}
	m.mu.Lock()
	known := m.jobs[key]
	m.mu.Unlock()
	if time.Now().Before(known.until) {
		return known.value, nil
	}
	value, err := load()
	if err != nil {
		return value, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.jobs) >= maxMemo {
		clear(m.jobs)
	}
	put(&m.jobs, key, memoEntry[V]{value, time.Now().Add(min(time.Since(job.Issued)/20, time.Minute))})
	return value, nil
}
