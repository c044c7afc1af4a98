package bus

import "github.com/saltgate/saltgate/internal/protocol/identity"

// NodePermissions are those of a node's own login, in NATS's system account. With more it could read other logins, or
// bring a revoked one back.
func NodePermissions() Permissions {
	return Permissions{
		Publish:   []string{"$JS.API.SERVER.REMOVE"},
		Subscribe: []string{inbox(identity.NewName(identity.NATS, "", "")) + ".>"},
	}
}
