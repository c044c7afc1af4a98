package audit

import (
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func TestAnOperatorsRecordsPushOutOnlyTheirFleetsOperators(t *testing.T) {
	kinds := map[string]bool{}
	for _, c := range []struct {
		role  identity.Role
		fleet string
	}{{identity.Admin, "acme"}, {identity.Operator, "acme"}, {identity.Operator, "zenith"}} {
		by := identity.NewName(c.role, c.fleet, "ann")
		kinds[kindOf(caapi.AuditRecord{Action: "revoke", By: by.String(), Name: identity.NewName(identity.Minion, c.fleet, "web1")})] = true
	}
	if len(kinds) != 3 {
		t.Errorf("their kinds are %v", kinds)
	}
}
