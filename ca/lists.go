package ca

import (
	"context"
	"strings"

	"github.com/saltgate/saltgate/ca/internal/admission"
	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// listMembers serves the roster, and after it the requests that wait for a person.
func listMembers(registry *members.Registry, pending *admission.Pending) api.Handler[caapi.ListRequest, caapi.Page[caapi.Entry]] {
	keyOf := func(e caapi.Entry) string {
		if e.State == caapi.Pending || e.State == caapi.Rejected {
			return "~" + api.TimeKey(e.Changed) + e.Key // no fleet's name sorts after that
		}
		return strings.Join([]string{e.Fleet, string(e.Role), e.ID}, "\x00")
	}
	return func(_ context.Context, _ *api.Call, req caapi.ListRequest) (caapi.Page[caapi.Entry], error) {
		entries := registry.List(req.Selector)
		for _, request := range pending.Waiting(req.Selector) {
			entries = append(entries, admission.EntryOf(request))
		}
		return api.PageOf(entries, req.Paging, keyOf)
	}
}

func (s *server) auditFilter(c *api.Call, fleet, id string) audit.Filter {
	filter := audit.Filter{Fleet: fleet, ID: id}
	if c.Caller.Role.InFleet() {
		filter.Since = s.fleets.Created(fleet)
	}
	return filter
}

func (s *server) newestAudit(ctx context.Context, c *api.Call, req caapi.AuditRequest) (caapi.Page[caapi.AuditRecord], error) {
	records, err := s.audit.Newest(ctx, s.auditFilter(c, req.Fleet, req.ID), req.Limit)
	return caapi.Page[caapi.AuditRecord]{Items: records}, err
}

func (s *server) exportAudit(ctx context.Context, c *api.Call, q caapi.Query) (caapi.Page[caapi.AuditRecord], error) {
	limit, err := api.LimitOf(q.Paging)
	if err != nil {
		return caapi.Page[caapi.AuditRecord]{}, err
	}
	return s.audit.Page(ctx, s.auditFilter(c, q.Fleet, ""), q.Cursor, limit)
}

func (s *server) writeOffAudit(ctx context.Context, c *api.Call, _ caapi.None) (caapi.None, error) {
	return caapi.None{}, s.audit.WriteOff(ctx, c.Audit.By)
}
