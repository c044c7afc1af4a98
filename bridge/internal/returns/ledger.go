package returns

import (
	"context"
	"sync"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// maxScans keeps the bridge from using up the ledger's consumers.
const maxScans = 8

// Ledger answers whether a minion has been given a job. It is safe for concurrent use.
type Ledger struct {
	fleet string
	conn  *bus.Conn
	scans chan struct{}

	mu   sync.Mutex
	next map[string]*scan // by jid; those that have not begun
}

// scan is one reading of a job's receipts. All who ask before it begins share it, as a whole fleet may reconnect at once.
type scan struct {
	done  chan struct{}
	asked map[string]bool // the minions, and once it is done whether each was given the job
	err   error
}

// NewLedger returns one that reads a fleet's receipts.
func NewLedger(fleet string, conn *bus.Conn) *Ledger {
	return &Ledger{fleet: fleet, conn: conn, scans: make(chan struct{}, maxScans), next: map[string]*scan{}}
}

// WasGiven reports whether the job may have run under the minion's identity.
func (l *Ledger) WasGiven(ctx context.Context, minion, jid string) (bool, error) {
	if err := guard.CheckJID(jid); err != nil {
		return false, err
	}
	s, isFirst := l.join(minion, jid)
	if isFirst {
		l.run(ctx, jid, s)
	}
	select {
	case <-s.done:
	case <-ctx.Done():
		return false, master.Untaken(context.Cause(ctx))
	}
	if s.err != nil {
		return false, master.Untaken(s.err)
	}
	return s.asked[minion], nil
}

func (l *Ledger) join(minion, jid string) (s *scan, isFirst bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, isFirst = l.next[jid], l.next[jid] == nil
	if isFirst {
		s = &scan{done: make(chan struct{}), asked: map[string]bool{}}
		l.next[jid] = s
	}
	s.asked[minion] = false
	return s, isFirst
}

func (l *Ledger) run(ctx context.Context, jid string, s *scan) {
	defer close(s.done)
	l.scans <- struct{}{} // each scan ends within bus.Patience
	defer func() { <-l.scans }()
	l.mu.Lock()
	delete(l.next, jid)
	l.mu.Unlock()
	filter := bus.Ledger(l.fleet, bus.ReceiptEntry, jid)
	s.err = l.conn.Scan(ctx, bus.Reader{Stream: bus.LedgerStream.Of(l.fleet), Filter: filter, Each: s.take})
}

func (s *scan) take(m bus.Stored) {
	entry, err := bus.Decode[bus.LedgerEntry](m.Data)
	if err != nil || entry.Receipt == nil || entry.AreResources || !entry.Receipt.Verdict.MayHaveRun() {
		return
	}
	for _, minion := range entry.Minions {
		if _, isAsked := s.asked[minion]; isAsked {
			s.asked[minion] = true
		}
	}
}
