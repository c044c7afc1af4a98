package members

import (
	"context"
	"errors"
	"fmt"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// RevokeNodesOfRevokedAdmins ends the renewals and the login of each NATS node whose issuer has been revoked. The node
// goes on serving until its certificate expires, so that revoking a person does not stop the cluster.
func (r *Registry) RevokeNodesOfRevokedAdmins(ctx context.Context) (err error) {
	for _, node := range r.Store.Roster.Select(identity.Name{Role: identity.NATS}) {
		if r.hasLostItsIssuer(node) {
			err = errors.Join(err, r.revokeNode(ctx, node.Name))
		}
	}
	return err
}

// hasLostItsIssuer does not count an admin who was only removed as gone, such as the job that set the cluster up.
func (r *Registry) hasLostItsIssuer(node record.Member) bool {
	if node.State != record.Active || node.Origin.Issuer == "" {
		return false
	}
	admin := r.Store.Roster.Member(identity.NewName(identity.Admin, "", node.Origin.Issuer))
	isRevoked := admin.State == record.Revoked && admin.Exit == ""
	return isRevoked || admin.Barred.After(node.Enrolled)
}

func (r *Registry) revokeNode(ctx context.Context, name identity.Name) error {
	var reason string
	_, err := store.Update(ctx, r.Store, record.MemberKey(name), func(node *record.Member) error {
		reason = ""
		if !r.hasLostItsIssuer(*node) {
			return store.ErrUnchanged
		}
		reason = fmt.Sprintf("admin %q, who issued it, was revoked", node.Origin.Issuer)
		return toState(record.Revoked, reason)(node)
	})
	if err != nil || reason == "" {
		return err
	}
	return r.Audit.Write(ctx, caapi.AuditRecord{Action: "revoke", Name: name, By: "the CA", Detail: reason})
}
