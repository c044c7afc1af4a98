package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/coder/websocket"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const upgradeHint = "make the balancer pass WebSocket upgrades over HTTP/1.1, " +
	"with the headers Upgrade, Connection and Sec-WebSocket-Protocol"

// lasting is ErrNotGateway without its words, for when a gateway did answer.
type lasting struct{}

func (lasting) Error() string { return "" }
func (lasting) Unwrap() error { return ErrNotGateway }

func (a *attempt) upgrade(ctx context.Context, conn net.Conn) error {
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }, MaxResponseHeaderBytes: maxHeaders,
	}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	plain := *a.url
	plain.Scheme = "http" // conn has its TLS already

	options := &websocket.DialOptions{HTTPClient: client, Subprotocols: a.protocols}
	ws, resp, err := websocket.Dial(ctx, plain.String(), options) //nolint:bodyclose // Dial owns the body
	switch {
	case err != nil && resp == nil:
		if cause, ok := errors.AsType[*url.Error](err); ok {
			err = cause.Err
		}
		return fault.NotGateway.Wrap(
			fault.WithHint(a.broken(ctx, "the upgrade", fmt.Errorf("%s answered no HTTP: %w", a.peer(), err)), "check the URL's scheme and port"),
		)
	case err != nil:
		return explain(resp)
	}
	a.ws, a.stream = ws, newStream(ws, a.tcp)
	a.carrier = a.stream
	if ws.Subprotocol() == "" {
		return fault.UpgradeStripped.New(
			"make the balancer pass the Sec-WebSocket-Protocol header both ways",
			"the upgrade came back with no subprotocol%w",
			lasting{},
		)
	}
	a.pass(doctor.Upgrade, "%s switches to %s", a.url.Path, ws.Subprotocol())
	return nil
}

func explain(resp *http.Response) error {
	var body []byte
	if resp.Body != nil && strings.HasPrefix(resp.Header.Get("Content-Type"), "text/plain") {
		body, _ = io.ReadAll(io.LimitReader(resp.Body, 200))
	}
	answer := fmt.Sprintf("%.80s", resp.Status)
	if text := strings.TrimSpace(string(body)); text != "" {
		answer = fmt.Sprintf("%s (%.200q)", answer, text)
	}
	switch code, said := resp.StatusCode, fault.Cause(resp.Header.Get(wire.CauseHeader)); {
	case said == fault.GatewayNATS:
		return said.New("start NATS, or see the gateway's log", "it answered %s", answer)
	case said == fault.CADown:
		return said.New("start `ca`, or see the gateway's log", "it answered %s", answer)
	case code >= 500, code == http.StatusTooManyRequests:
		return fault.NoGateway.New("if this lasts, check /readyz on the gateways and their logs", "it answered %s", answer)
	case code/100 == 3 && resp.Header.Get("Location") != "":
		const hint = "use that URL if it is the gateways', or have the balancer pass this one on; a shim follows no redirect"
		return fault.Redirected.New(hint, "it redirects to %.200q, with %.80s%w", resp.Header.Get("Location"), resp.Status, lasting{})
	case said == fault.UpgradeStripped, code == http.StatusUpgradeRequired, code == http.StatusSwitchingProtocols:
		return fault.UpgradeStripped.New(upgradeHint, "the upgrade lost headers on the way, and was answered %s%w", answer, lasting{})
	default:
		return fault.NotGateway.New("check the URL's host and path, and the balancer's routes", "it answered %s: %w", answer, ErrNotGateway)
	}
}
