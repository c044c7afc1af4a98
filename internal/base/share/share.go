// Package share divides a rate or an amount among several users. Its types are safe for concurrent use.
package share

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// maxUsers bounds those with a rate of their own, as a user may be whatever a peer says.
const maxUsers = 20_000

// Rates keeps a rate for each user. The zero value is ready.
type Rates struct {
	mu     sync.Mutex
	limits map[string]*rate.Limiter
	swept  time.Time
}

// Of returns a user's limiter, which allows burst seconds' worth of perSecond at once. A new rate starts afresh.
func (r *Rates) Of(user string, perSecond int, burst time.Duration) *rate.Limiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.limits == nil {
		r.limits = map[string]*rate.Limiter{}
	}
	if len(r.limits) >= maxUsers && time.Since(r.swept) > time.Second {
		r.swept = time.Now()
		maps.DeleteFunc(r.limits, func(_ string, l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) })
	}
	if len(r.limits) >= maxUsers && r.limits[user] == nil {
		user = ""
	}
	if known := r.limits[user]; known == nil || known.Limit() != rate.Limit(perSecond) {
		r.limits[user] = rate.NewLimiter(rate.Limit(perSecond), int(burst.Seconds()*float64(perSecond)))
	}
	return r.limits[user]
}

// Pool is an amount of which no user may hold more than is left for the others. So one alone can get half of it, and
// there is always some for one who holds little.
type Pool struct {
	Size int

	mu    sync.Mutex
	taken int
	held  map[string]int
}

// Take reports whether the user has been given n.
func (p *Pool) Take(user string, n int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[user]+n > p.Size-p.taken-n {
		return false
	}
	if p.held == nil {
		p.held = map[string]int{}
	}
	p.held[user] += n
	p.taken += n
	return true
}

// Give takes back what Take gave.
func (p *Pool) Give(user string, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n == 0 {
		return
	}
	p.taken -= n
	p.held[user] -= n
	if p.held[user] == 0 {
		delete(p.held, user)
	}
}

// Taken returns how much all users hold.
func (p *Pool) Taken() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.taken
}
