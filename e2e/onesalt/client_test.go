package onesalt

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const credentials = `{"username": "ops", "sharedsecret": "open sesame", "password": "open sesame", "eauth": "sharedsecret"}`

var transport = &http.Transport{
	DisableKeepAlives: true,
	TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // the lab's own
}

// client is one of salt-api's.
type client struct{ url, token string }

func (c client) open(ctx context.Context, path, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		req.Header.Set("X-Auth-Token", c.token)
	}
	return transport.RoundTrip(req)
}

// call returns the answer as JSON with sorted keys. With no body it is a GET.
func (c client) call(path, body string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	resp, err := c.open(ctx, path, body)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %.100s: %s: %.300s", path, body, resp.Status, text)
	}
	return labtest.SortedJSON(string(text)), err
}

// first returns one field of the first result of a call.
func (c client) first(path, body, field string) (string, error) {
	text, err := c.call(path, body)
	if err != nil {
		return "", err
	}
	var answer struct{ Return []map[string]json.RawMessage }
	if err := json.Unmarshal([]byte(text), &answer); err != nil || len(answer.Return) == 0 || answer.Return[0][field] == nil {
		return "", fmt.Errorf("%s %.100s has no %s: %.300s", path, body, field, text)
	}
	return strings.Trim(string(answer.Return[0][field]), `"`), nil
}

func (s *site) must(text string, err error) string {
	s.Helper()
	s.Check(err)
	return text
}

func (s *site) login(url string) client {
	s.Helper()
	return client{url, s.must(client{url: url}.first("/login", credentials, "token"))}
}

// lowstate is one call's body.
func lowstate(kind, target, function string, arguments ...string) string {
	fields := map[string]any{"client": kind, "fun": function, "arg": append([]string{}, arguments...)}
	if target != "" {
		fields["tgt"] = target
	}
	text, _ := json.Marshal([]any{fields})
	return string(text)
}

// stream follows /events, and connects again whenever that ends.
type stream struct {
	mu          sync.Mutex
	tags        []string
	connections int
	refusals    []string
}

func (s *site) follow(c client) *stream {
	events := &stream{}
	ctx, cancel := context.WithCancel(context.Background())
	var reading sync.WaitGroup
	reading.Go(func() {
		for ctx.Err() == nil {
			events.read(ctx, c)
			time.Sleep(400 * time.Millisecond) // as the stream asks
		}
	})
	s.Cleanup(func() {
		cancel()
		reading.Wait()
	})
	// salt-api answers before it listens to the bus, so only an event shows that it does.
	s.Until("/events is open", func() error {
		_, err := c.call("/hook/probe", `{"probe": true}`)
		s.Check(err)
		return lab.Unless(events.count("salt/netapi/hook/probe") > 0, "no event has come")
	})
	return events
}

func (e *stream) update(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
}

func (e *stream) read(ctx context.Context, c client) {
	resp, err := c.open(ctx, "/events", "")
	if err != nil {
		return
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		e.update(func() { e.refusals = append(e.refusals, resp.Status) })
		return
	}
	e.update(func() { e.connections++ })
	for lines := bufio.NewReader(resp.Body); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		if tag, isTag := strings.CutPrefix(line, "tag: "); isTag {
			e.update(func() { e.tags = append(e.tags, strings.TrimSpace(tag)) })
		}
	}
}

func (e *stream) count(tag string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(e.tags), func(other string) bool { return other != tag }))
}

// balancerState asks HAProxy about one master.
func (s *site) balancerState(name string) string {
	conn, err := net.Dial("unix", s.Path("haproxy.sock")) //nolint:noctx // a local socket answers at once
	if err != nil {
		return ""
	}
	defer conn.Close()
	fmt.Fprintln(conn, "show stat")
	table, _ := io.ReadAll(conn)
	for line := range strings.Lines(string(table)) {
		const status, lastCheck = 17, 36
		if fields := strings.Split(line, ","); len(fields) > lastCheck && fields[1] == name && fields[lastCheck] != "INI" {
			return fields[status]
		}
	}
	return ""
}
