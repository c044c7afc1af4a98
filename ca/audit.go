package ca

import (
	"context"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	auditKey     = "audit"
	maxAuditRead = 100_000
)

func (s *server) audit(ctx context.Context, a caapi.AuditRecord) error {
	if a.Time.IsZero() {
		a.Time = time.Now()
	}
	a.Detail, a.Name.ID = fmt.Sprintf("%.600s", a.Detail), fmt.Sprintf("%.255s", a.Name.ID)
	data, err := record.Record[caapi.AuditRecord]{Key: auditKey, Value: a}.Sign(s.store.signer())
	if err != nil {
		return err
	}
	if s.actions(a.Action); a.Action != "refuse" { // those are logged at a bounded rate
		s.Log.Info("audit", "action", a.Action, "role", a.Name.Role, "fleet", a.Name.Fleet, "id", a.Name.ID, "by", a.By, "detail", a.Detail)
	}
	return s.conn.Store(ctx, bus.Record(auditKey+"."+a.Action), data)
}

func (s *server) readAudit(ctx context.Context, _ *call, req caapi.AuditRequest) ([]caapi.AuditRecord, error) {
	if req.Limit < 1 || req.Limit > maxAuditRead {
		return nil, refuse("pass another --limit", "the limit must be from 1 to %d", maxAuditRead)
	}
	var newest [][]byte
	var last uint64
	err := s.conn.Scan(ctx, bus.Reader{Stream: bus.AuditStream, Filter: bus.Record(auditKey + ".*"), Each: func(m bus.Stored) {
		if m.Seq > last && (req.ID == "" || record.Unverified[caapi.AuditRecord](m.Data).Name.ID == req.ID) {
			last, newest = m.Seq, append(newest[max(0, len(newest)+1-req.Limit):], m.Data)
		}
	}})
	var records []caapi.AuditRecord
	for _, data := range newest {
		rec, err := record.Open[caapi.AuditRecord](s.trust, auditKey, data)
		if err != nil {
			rec.Value = caapi.AuditRecord{Action: "forged", Detail: "NATS holds a record here that the CA did not sign"}
		}
		records = append(records, rec.Value)
	}
	return records, err
}
