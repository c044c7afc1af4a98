package caapi

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	// Timeout bounds one call at one address.
	Timeout     = 60 * time.Second
	maxResponse = 1 << 30 // a backup of a million minions
)

// ErrRefused marks an answer that trying again will not change.
var ErrRefused = errors.New("the CA refused")

// ErrRemoved marks the refusal of a member that was removed as gone. A rule may admit it anew.
var ErrRemoved = fmt.Errorf("%w", ErrRefused)

// ErrWaiting marks an answer that may change with time.
var ErrWaiting = errors.New("the CA waits")

// ErrBusy marks a request that may pass if it is made again later.
var ErrBusy = errors.New("the CA cannot serve now")

// ErrTooFast marks a request that was not begun, as its fleet is over a limit.
var ErrTooFast = fmt.Errorf("%w", ErrBusy)

// ErrUnreached marks a call that no CA has answered.
var ErrUnreached = errors.New("no CA has answered")

// unreached keeps its error's own words.
type unreached struct{ error }

func (u unreached) Unwrap() error { return u.error }

func (unreached) Is(target error) bool { return target == ErrUnreached }

// Route is a way to reach the CA's replicas.
type Route struct {
	Addresses []string
	Dial      func(ctx context.Context, address string) (net.Conn, error)
}

// Direct is the route of services, which can reach the CA themselves.
func Direct(addresses []string) Route {
	return Route{addresses, func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: 3 * time.Second}).DialContext(ctx, "tcp", address)
		return conn, fault.WithHint(err, "start `saltgate up` or `saltgate ca serve`, or pass its address with --ca-addr")
	}}
}

// Client calls the CA.
type Client struct {
	Route Route
	TLS   *tls.Config
	// Reached, if set, is told the address at which a CA has answered.
	Reached func(address string)
	// Patience is for how long a call is made again after ErrTooFast.
	Patience time.Duration
}

// As returns a client that speaks as the holder of a credential.
func As(self identity.Source, route Route) Client {
	return Client{Route: route, TLS: self.ClientTLS(identity.CA)}
}

// Call tries each address until a CA answers. If none does, the error is that of
// the first, which is the preferred one.
func (m Method[Req, Resp]) Call(ctx context.Context, c Client, req Req) (Resp, error) {
	began, backoff := time.Now(), retry.Backoff{Min: 250 * time.Millisecond, Max: 2 * time.Second}
	for {
		resp, err := m.callOnce(ctx, c, req)
		if !errors.Is(err, ErrTooFast) || time.Since(began) >= c.Patience {
			return resp, err
		}
		backoff.Wait(ctx)
		if ctx.Err() != nil {
			return resp, err
		}
	}
}

func (m Method[Req, Resp]) callOnce(ctx context.Context, c Client, req Req) (resp Resp, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return resp, err
	}
	var first error
	for _, address := range c.Route.Addresses {
		answer, err := c.post(ctx, address, string(m), body)
		if err == nil {
			err = json.Unmarshal(answer, &resp)
			return resp, err
		}
		if errors.Is(err, ErrRefused) || errors.Is(err, ErrWaiting) {
			return resp, err
		}
		first = cmp.Or(first, err)
	}
	return resp, cmp.Or(first, fault.New("pass its address with --ca-addr", "no address of the CA is known"))
}

func (c Client) post(ctx context.Context, address, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	raw, err := c.Route.Dial(ctx, address)
	if err != nil {
		return nil, unreached{fmt.Errorf("reach the CA: %w", err)}
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { raw.Close() })()

	conn := tls.Client(raw, c.TLS)
	handshake, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := conn.HandshakeContext(handshake); err != nil {
		return nil, unreached{fmt.Errorf("authenticate the CA at %s: %w", address, err)}
	}
	if c.Reached != nil {
		c.Reached(address)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://ca"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Close = true
	req.Header.Set("Content-Type", "application/json")
	if err := req.Write(conn); err != nil {
		return nil, fmt.Errorf("call the CA at %s: %w", address, err)
	}
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxResponse)), req)
	if err != nil {
		return nil, unreached{fmt.Errorf("the CA at %s gave no answer: %w", address, err)}
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode == http.StatusOK {
		return answer, err
	}
	var problem Problem
	if err := json.Unmarshal(answer, &problem); err != nil {
		problem = Problem{Error: resp.Status, Hint: "check that the CA runs a release as new as this program"}
	}
	if problem.Waiting {
		return nil, fault.New(problem.Hint, "%w: %s", ErrWaiting, problem.Error)
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		return nil, fault.New(problem.Hint, "%w: %s", ErrTooFast, problem.Error)
	}
	if resp.StatusCode >= 500 {
		return nil, fault.New(problem.Hint, "%w: %s", ErrBusy, problem.Error)
	}
	if problem.Removed {
		return nil, fault.New(problem.Hint, "%w: %s", ErrRemoved, problem.Error)
	}
	return nil, fault.New(problem.Hint, "%w: %s", ErrRefused, problem.Error)
}
