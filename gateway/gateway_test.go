package gateway

import (
	"errors"
	"log/slog"
	"net"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func TestAGatewayEndsWithItsListener(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	quiet := slog.New(slog.DiscardHandler)
	self := testca.New(t).Issue(t, identity.NewName(identity.Gateway, "", "gw"))
	config := Config{
		Identity: &enrol.Keeper{Holder: identity.Fixed(self), Log: quiet, Route: func() caapi.Route { return caapi.Direct(nil) }},
		NATSURLs: []string{"tls://" + listener.Addr().String()},
		Log:      quiet,
	}
	if err := runOn(t.Context(), config, listener); !errors.Is(err, errListener) {
		t.Errorf("the gateway ended with %v", err)
	}
}
