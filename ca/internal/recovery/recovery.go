// Package recovery fills the gap that an old backup, or an old disk, leaves in the roster. Gateways and bridges hand the
// CA's own signed records back, so it takes nobody's word for them.
//
// Its methods serve calls, concurrently.
package recovery

import (
	"context"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const (
	restoreKey = "ca.restore"
	// openFor is how long after a restore a part that was switched off may still hand its records back.
	openFor = 30 * 24 * time.Hour
)

// lastRestore is the stored record of it.
type lastRestore struct {
	Gap      caapi.Gap       `msgpack:"gap"` // with that of an earlier restore, if it was still open
	BackupOf time.Time       `msgpack:"backup_of"`
	Reported []identity.Name `msgpack:"reported"`
}

// Service learns records back. Its fields are set before its first use.
type Service struct {
	Members *members.Registry
	// Downtime is from the newest record that this replica had on disk, to its start.
	Downtime caapi.Gap
	// CountUse charges a token with a member that it has enrolled.
	CountUse func(context.Context, record.Member) error
}

// Begin notes that this start follows a restore.
func (s *Service) Begin(ctx context.Context) error {
	_, err := store.Update(ctx, s.Members.Store, restoreKey, func(r *lastRestore) error {
		*r = lastRestore{Gap: s.gapAfter(r.Gap), BackupOf: s.Downtime.From}
		return nil
	})
	return err
}

func (s *Service) lastRestore() lastRestore {
	return store.Cached[lastRestore](s.Members.Store, restoreKey)
}

// Gap says of which time the CA would like the records.
func (s *Service) Gap(context.Context, *api.Call, caapi.None) (caapi.Gap, error) { return s.gap(), nil }

func (s *Service) gap() caapi.Gap { return s.gapAfter(s.lastRestore().Gap) }

// gapAfter widens the downtime by an earlier restore's gap, if that is still open.
func (s *Service) gapAfter(restore caapi.Gap) caapi.Gap {
	gap := s.Downtime
	if time.Since(restore.To) < openFor && restore.From.Before(gap.From) {
		gap.From = restore.From
	}
	return gap
}

// HandBack takes in a part's records.
func (s *Service) HandBack(ctx context.Context, c *api.Call, req caapi.HandBackRequest) (caapi.None, error) {
	if len(req.Records) > caapi.MaxHandBack {
		return caapi.None{}, refusal.New("send them in parts", "more than %d records", caapi.MaxHandBack)
	}
	gap := s.gap()
	for _, data := range req.Records {
		head := record.Peek(data)
		var err error
		switch {
		case head.Gone, !gap.Contains(record.TimeOf(head.Version)), !strings.HasPrefix(head.Key, "roster."):
		case roster.IsManifestKey(head.Key):
			err = s.Members.Store.Import(ctx, data) // the next manifest then has a later version and later epochs
		default:
			err = s.takeMember(ctx, c, head.Key, data)
		}
		if err != nil {
			return caapi.None{}, err
		}
	}
	if !req.Last {
		return caapi.None{}, nil
	}
	return caapi.None{}, s.noteReported(ctx, c.Caller)
}

func (s *Service) takeMember(ctx context.Context, c *api.Call, key string, data []byte) error {
	records := s.Members.Store
	if records.Has(key, data) {
		return nil
	}
	handed, err := record.Open[record.Member](records.Roster.Trust, key, data)
	if err != nil {
		return refusal.Of(fault.WithHint(err, "check the disk of that part"))
	}
	known, err := store.Get[record.Member](ctx, records, key)
	switch {
	case err != nil:
		return err
	case handed.Version > known.Version:
		err = records.Import(ctx, data)
	case outranks(handed.Value, known.Value):
		_, err = store.Update(ctx, records, key, func(m *record.Member) error {
			if !outranks(handed.Value, *m) {
				return store.ErrUnchanged
			}
			*m = handed.Value
			return nil
		})
	default:
		return nil
	}
	if err == nil && !handed.Value.Enrolled.Equal(known.Value.Enrolled) {
		err = s.CountUse(ctx, handed.Value)
	}
	if err != nil {
		return err
	}
	detail := "it is " + string(records.Roster.Member(handed.Value.Name).State)
	return s.Members.Audit.Write(ctx, caapi.AuditRecord{Action: "recover", Name: handed.Value.Name, By: c.Audit.By, Detail: detail})
}

// outranks reports whether an older record must stand, as the CA wrote the newer one without knowing of it.
func outranks(handed, known record.Member) bool {
	switch {
	case known.Suspension == record.Unconfirmed:
		return handed.Key.Equal(known.Key) || handed.Changed.After(known.Enrolled)
	case known.Origin.By == record.ByCertificate && known.Key.Equal(handed.Key): // a person has let it in, and did not know either
		return handed.State == record.Revoked && known.State != record.Revoked
	case handed.Enrolled.After(known.Enrolled): // the host was replaced
		return known.State != record.Revoked || known.Exit != ""
	case handed.State == record.Active, known.Enrolled.After(handed.Enrolled):
		return false
	case handed.State == record.Revoked:
		return known.State != record.Revoked
	}
	return known.State == record.Active && handed.Changed.After(known.Changed)
}

func (s *Service) noteReported(ctx context.Context, part identity.Name) error {
	isNews := func(r lastRestore) bool { return time.Since(r.Gap.To) < openFor && !slices.Contains(r.Reported, part) }
	last, member := s.lastRestore(), s.Members.Store.Roster.Member(part)
	wasThere := member.State == record.Active && member.Enrolled.Before(last.Gap.To)
	if !isNews(last) || !wasThere {
		return nil
	}
	_, err := store.Update(ctx, s.Members.Store, restoreKey, func(r *lastRestore) error {
		if !isNews(*r) {
			return store.ErrUnchanged
		}
		r.Reported = append(r.Reported, part)
		return nil
	})
	return err
}

// Hold lists a minion that has only a certificate from the gap to show. It may have been revoked since, so it stays
// suspended until a person, or a gateway's or bridge's record, says otherwise.
func (s *Service) Hold(ctx context.Context, name identity.Name, leaf *x509.Certificate) error {
	issued, key := leaf.NotBefore.Add(identity.Backdate), seal.PublicKeyOf(leaf.PublicKey)
	if name.Role != identity.Minion || !s.lastRestore().Gap.Contains(issued) {
		return nil
	}
	known, err := store.Get[record.Member](ctx, s.Members.Store, record.MemberKey(name))
	if err != nil || known.Value.Key.Equal(key) || record.TimeOf(known.Version).After(issued) {
		return err
	}
	_, err = store.Update(ctx, s.Members.Store, known.Key, func(m *record.Member) error {
		if m.State != known.Value.State || !m.Changed.Equal(known.Value.Changed) {
			return store.ErrUnchanged
		}
		*m = record.Member{
			Name: name, Key: key, State: record.Suspended, Suspension: record.Unconfirmed, Changed: time.Now(), Enrolled: issued,
			Reason: "it got its key after the backup, and no gateway or bridge has a record of that",
			Cuts:   m.Cuts + 1, Mandate: identity.MandateIn(leaf), Origin: record.Origin{By: record.ByCertificate},
		}
		return nil
	})
	return err
}

// Report says what has been learnt since the last restore.
func (s *Service) Report(context.Context, *api.Call, caapi.None) (caapi.Recovery, error) {
	last := s.lastRestore()
	report := caapi.Recovery{
		Gap:      caapi.Gap{From: last.BackupOf, To: last.Gap.To},
		Reported: []identity.Name{}, Silent: []identity.Name{}, Learnt: []caapi.Entry{}, Unconfirmed: []caapi.Entry{},
	}
	for m := range s.Members.Store.Roster.Each(identity.Name{}) {
		isWitness := m.Name.Role == identity.Gateway || m.Name.Role == identity.Bridge
		switch {
		case slices.Contains(last.Reported, m.Name):
			report.Reported = append(report.Reported, m.Name)
		case isWitness && m.State == record.Active && m.Enrolled.Before(last.Gap.To):
			report.Silent = append(report.Silent, m.Name)
		}
		switch {
		case m.Suspension == record.Unconfirmed:
			report.Unconfirmed = append(report.Unconfirmed, s.Members.Entry(m))
		case m.Changed.After(last.BackupOf.Add(time.Millisecond)) && m.Changed.Before(last.Gap.To):
			report.Learnt = append(report.Learnt, s.Members.Entry(m))
		}
	}
	return report, nil
}
