package audit

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Filter picks records. The zero Filter picks all, and it alone is told of those that are missing.
type Filter struct {
	Fleet, ID string
	Since     time.Time // an earlier fleet may have had the name
}

func (f Filter) matches(a caapi.AuditRecord) bool {
	return cmp.Or(f.Fleet, a.Name.Fleet) == a.Name.Fleet && cmp.Or(f.ID, a.Name.ID) == a.Name.ID && !a.Time.Before(f.Since)
}

// scan gives each record once, unverified.
func (l *Log) scan(ctx context.Context, after uint64, each func(bus.Stored, caapi.AuditRecord)) error {
	return l.store.Conn.Scan(ctx, bus.Reader{Stream: bus.AuditStream, Filter: bus.Record(auditKey + ".*"), After: after, Each: func(m bus.Stored) {
		if m.Seq > after {
			after = m.Seq
			each(m, record.Unverified[caapi.AuditRecord](m.Data))
		}
	}})
}

func (l *Log) verified(m bus.Stored) caapi.AuditRecord {
	rec, err := record.Open[caapi.AuditRecord](l.store.Roster.Trust, auditKey, m.Data)
	if err != nil {
		return caapi.AuditRecord{Time: m.Time, Action: caapi.AuditForged, Detail: "NATS holds a record here that the CA did not sign"}
	}
	return rec.Value
}

// Newest returns the newest records, oldest first.
func (l *Log) Newest(ctx context.Context, f Filter, limit int) ([]caapi.AuditRecord, error) {
	if limit < 1 || limit > caapi.MaxLimit {
		return nil, refusal.New("pass another --limit", "the limit must be from 1 to %d", caapi.MaxLimit)
	}
	var newest []bus.Stored
	census := l.newCensus()
	err := l.scan(ctx, 0, func(m bus.Stored, a caapi.AuditRecord) {
		isRepeat := census.add(a)
		if !isRepeat && f.matches(a) {
			newest = append(newest[max(0, len(newest)+1-limit):], m)
		}
	})
	if err != nil {
		return nil, err
	}
	records := []caapi.AuditRecord{}
	for _, m := range newest {
		records = append(records, l.verified(m))
	}
	if f != (Filter{}) {
		return records, nil
	}
	for _, gap := range census.gaps() {
		later := slices.IndexFunc(records, func(a caapi.AuditRecord) bool { return a.Time.After(gap.Time) })
		if later < 0 {
			later = len(records)
		}
		records = slices.Insert(records, later, gap)
	}
	return records[max(0, len(records)-limit):], nil
}

var errPageFull = errors.New("the page is full")

// Page returns the records from a cursor on, oldest first. The last page ends with those that stand for missing ones.
func (l *Log) Page(ctx context.Context, f Filter, cursor string, limit int) (caapi.Page[caapi.AuditRecord], error) {
	page := caapi.Page[caapi.AuditRecord]{Items: []caapi.AuditRecord{}}
	after, err := l.openCursor(cursor)
	if err != nil {
		return page, err
	}
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = l.scan(reading, after, func(m bus.Stored, a caapi.AuditRecord) {
		if page.Next != "" || !f.matches(a) {
			return
		}
		page.Items = append(page.Items, l.verified(m))
		if len(page.Items) == limit {
			page.Next = l.sealCursor(m.Seq)
			stop(errPageFull)
		}
	})
	if page.Next != "" {
		return page, nil
	}
	if err != nil || f != (Filter{}) {
		return page, err
	}
	census, err := l.takeCensus(ctx)
	page.Items = append(page.Items, census.gaps()...)
	return page, err
}

const cursorLabel seal.Label = "cursor of the audit log"

// sealCursor hides a record's number in the stream, which would tell one fleet how busy the others are.
func (l *Log) sealCursor(seq uint64) string {
	return record.Token(string(l.cursorKey.Seal(cursorLabel, binary.BigEndian.AppendUint64(nil, seq))))
}

func (l *Log) openCursor(cursor string) (uint64, error) {
	if cursor == "" {
		return 0, nil
	}
	seq, err := l.cursorKey.Open(cursorLabel, []byte(record.Untoken(cursor)))
	if err != nil {
		return 0, refusal.New("pass the last page's next", "%.40q is no cursor of this list", cursor)
	}
	return binary.BigEndian.Uint64(seq), nil
}
