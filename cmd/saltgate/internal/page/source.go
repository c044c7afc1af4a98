package page

import (
	"context"
	"errors"
	"iter"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// Source is what the page shows. Each question names a fleet, or none for all.
type Source interface {
	Status(fleet string) admin.Status
	Minions(admin.MinionsRequest) iter.Seq[admin.Minion]
	Summaries(fleet string) iter.Seq[admin.Summary]
	InFull(admin.Summary) (m admin.Minion, isThere bool)
	Events(admin.EventsRequest) (admin.Events, error)
	// Jobs leaves the functions out unless the reader may see them.
	Jobs(ctx context.Context, r admin.JobsRequest, reader identity.Name) (caapi.Page[admin.Job], error)
	Job(ctx context.Context, fleet, jid string) (admin.Job, error)
	Results(context.Context, admin.ResultsRequest) (admin.Job, error)
	Expiries(ctx context.Context, fleet string) (caapi.Expiries, error)
}

// Installation is the real Source. It asks the CA only for what needs the CA's keys or records.
type Installation struct {
	*admin.Watch
	CA func() caapi.Client
}

// Events implements Source.
func (i Installation) Events(r admin.EventsRequest) (admin.Events, error) {
	return i.Watch.Events.Read(r)
}

// Jobs implements Source.
func (i Installation) Jobs(ctx context.Context, r admin.JobsRequest, reader identity.Name) (caapi.Page[admin.Job], error) {
	if seesResults(reader) && i.HasCA() {
		page, err := admin.ListJobs.Call(ctx, i.CA(), r)
		if !errors.Is(err, caapi.ErrUnreached) {
			return page, err
		}
	}
	return i.Ledger.List(ctx, r, nil)
}

// Job implements Source.
func (i Installation) Job(ctx context.Context, fleet, jid string) (admin.Job, error) {
	return i.Ledger.Job(ctx, fleet, jid)
}

// Results implements Source.
func (i Installation) Results(ctx context.Context, r admin.ResultsRequest) (admin.Job, error) {
	if !i.HasCA() {
		return admin.Job{}, errNoCA
	}
	return admin.GetJob.Call(ctx, i.CA(), r)
}

// Expiries implements Source.
func (i Installation) Expiries(ctx context.Context, fleet string) (caapi.Expiries, error) {
	if !i.HasCA() {
		return caapi.Expiries{}, errNoCA
	}
	return caapi.ListExpiries.Call(ctx, i.CA(), caapi.InFleet{Fleet: fleet})
}

var errNoCA = errors.New("the CA is not heard from")

// seesResults is false of a viewer, as a return may hold secrets.
func seesResults(reader identity.Name) bool {
	return reader.Role == identity.Admin || reader.Role == identity.Operator
}

// fleetOf returns the one that a person may see, or none for all.
func fleetOf(reader identity.Name) string {
	if reader.Role == identity.Admin {
		return ""
	}
	return reader.Fleet
}
