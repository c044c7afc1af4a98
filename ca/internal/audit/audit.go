// Package audit is the CA's signed record of who did what. It is kept in NATS.
//
// NATS cannot forge a record, and one that it drops is missed: each run of a replica numbers its records, and keeps the
// count among the CA's own records, which NATS cannot roll back. Any goroutine may write or read. The CA calls Maintain
// each second.
package audit

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Refuse is the one action that a stranger can cause at will.
const Refuse = "refuse"

const (
	auditKey    = "audit"
	countPrefix = "ca.audited."
	// Each record costs a signature, which a KMS charges for, and a write. Refusals beyond these are only counted.
	refusalsPerSecond = 10
	refusalsAtOnce    = 2000
	maxFailed         = 10_000
)

// kindOf names the records that push each other out of NATS. A fleet's operators can push out only their own.
func kindOf(a caapi.AuditRecord) string {
	if a.Action != Refuse && strings.HasPrefix(a.By, string(identity.Operator)+" ") {
		return a.Action + ":" + a.Name.Fleet
	}
	return a.Action
}

// counts is how many records of each kind one run has surely stored.
type counts struct {
	Stored     map[string]uint64 `msgpack:"stored"`
	WrittenOff map[string]uint64 `msgpack:"written_off,omitempty"` // these first ones are no longer expected
	Time       time.Time         `msgpack:"time"`
}

// place is a record's among those of its run.
type place struct {
	kind   string
	number uint64
}

// Log writes and reads the records.
type Log struct {
	store    *store.Store
	count    func(action string)
	logger   *slog.Logger
	run      string
	refusals *rate.Limiter

	cursorKey seal.Secret // which replicas share

	mu       sync.Mutex
	begun    map[string]uint64
	unstored map[place]bool
	failed   []caapi.AuditRecord
}

// New returns a log that tells count of each record.
func New(records *store.Store, storeKey seal.Secret, count func(action string), logger *slog.Logger) *Log {
	return &Log{
		store: records, count: count, logger: logger, run: rand.Text()[:12], refusals: rate.NewLimiter(refusalsPerSecond, refusalsAtOnce),
		begun: map[string]uint64{}, unstored: map[place]bool{}, cursorKey: storeKey.Derive(cursorLabel, nil),
	}
}

// Write stores one record. If that fails for a change, Maintain tries again.
func (l *Log) Write(ctx context.Context, a caapi.AuditRecord) error {
	if a.Time.IsZero() {
		a.Time = time.Now()
	}
	a.Detail = fmt.Sprintf("%.600s", a.Detail)
	a.Name.ID = fmt.Sprintf("%.255s", a.Name.ID)
	l.count(a.Action)
	if a.Action == Refuse { // its caller logs it, at a bounded rate
		if isAllowed := l.refusals.Allow(); !isAllowed {
			return nil
		}
		return l.put(ctx, a)
	}
	l.logger.Info("audit", "action", a.Action, "role", a.Name.Role, "fleet", a.Name.Fleet, "id", a.Name.ID, "by", a.By, "detail", a.Detail)
	a.Run, a.Number = l.run, l.begin(kindOf(a))
	return l.putNumbered(ctx, a)
}

func (l *Log) begin(kind string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.begun[kind]++
	l.unstored[place{kind, l.begun[kind]}] = true
	return l.begun[kind]
}

func (l *Log) put(ctx context.Context, a caapi.AuditRecord) error {
	data, err := record.Record[caapi.AuditRecord]{Key: auditKey, Value: a}.Sign(l.store.Signer())
	if err != nil {
		return err
	}
	return l.store.Conn.Store(ctx, bus.Record(auditKey+"."+kindOf(a)), data)
}

func (l *Log) putNumbered(ctx context.Context, a caapi.AuditRecord) error {
	err := l.put(ctx, a)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil && len(l.failed) < maxFailed {
		l.failed = append(l.failed, a)
	} else { // one that is given up shows as missing
		delete(l.unstored, place{kindOf(a), a.Number})
	}
	return err
}

// stored returns this run's counts.
func (l *Log) stored() map[string]uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	stored := maps.Clone(l.begun)
	for p := range l.unstored {
		stored[p.kind] = min(stored[p.kind], p.number-1)
	}
	return stored
}

func (l *Log) takeFailed() (a caapi.AuditRecord, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.failed) == 0 {
		return a, false
	}
	a, l.failed = l.failed[0], l.failed[1:]
	return a, true
}

// Maintain stores the records that NATS has not taken, and this run's counts. One goroutine calls it.
func (l *Log) Maintain(ctx context.Context) error {
	for a, ok := l.takeFailed(); ok; a, ok = l.takeFailed() {
		if err := l.putNumbered(ctx, a); err != nil {
			return err
		}
	}
	stored := l.stored()
	if maps.Equal(stored, store.Cached[counts](l.store, countPrefix+l.run).Stored) {
		return nil
	}
	_, err := store.Update(ctx, l.store, countPrefix+l.run, func(c *counts) error {
		c.Stored, c.Time = stored, time.Now()
		return nil
	})
	return err
}
