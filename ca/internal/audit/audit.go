// Package audit is the CA's signed record of who did what. It is kept in NATS, and any goroutine may write or read it.
package audit

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Log writes and reads the records. Its fields are set before its first use.
type Log struct {
	Store  *store.Store
	Count  func(action string)
	Logger *slog.Logger
}

const (
	auditKey     = "audit"
	maxAuditRead = 100_000
)

// Write stores one record.
func (l *Log) Write(ctx context.Context, a caapi.AuditRecord) error {
	if a.Time.IsZero() {
		a.Time = time.Now()
	}
	a.Detail = fmt.Sprintf("%.600s", a.Detail)
	a.Name.ID = fmt.Sprintf("%.255s", a.Name.ID)
	data, err := record.Record[caapi.AuditRecord]{Key: auditKey, Value: a}.Sign(l.Store.Signer())
	if err != nil {
		return err
	}
	l.Count(a.Action)
	if a.Action != "refuse" { // those are logged at a bounded rate
		l.Logger.Info("audit", "action", a.Action, "role", a.Name.Role, "fleet", a.Name.Fleet, "id", a.Name.ID, "by", a.By, "detail", a.Detail)
	}
	return l.Store.Conn.Store(ctx, bus.Record(auditKey+"."+a.Action), data)
}

// Read returns the newest records, oldest first.
func (l *Log) Read(ctx context.Context, req caapi.AuditRequest) ([]caapi.AuditRecord, error) {
	if req.Limit < 1 || req.Limit > maxAuditRead {
		return nil, refusal.New("pass another --limit", "the limit must be from 1 to %d", maxAuditRead)
	}
	var newest [][]byte
	var last uint64
	err := l.Store.Conn.Scan(ctx, bus.Reader{Stream: bus.AuditStream, Filter: bus.Record(auditKey + ".*"), Each: func(m bus.Stored) {
		if m.Seq > last && (req.ID == "" || record.Unverified[caapi.AuditRecord](m.Data).Name.ID == req.ID) {
			last = m.Seq
			newest = append(newest[max(0, len(newest)+1-req.Limit):], m.Data)
		}
	}})
	var records []caapi.AuditRecord
	for _, data := range newest {
		rec, err := record.Open[caapi.AuditRecord](l.Store.Roster.Trust, auditKey, data)
		if err != nil {
			rec.Value = caapi.AuditRecord{Action: "forged", Detail: "NATS holds a record here that the CA did not sign"}
		}
		records = append(records, rec.Value)
	}
	return records, err
}
