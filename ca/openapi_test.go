package ca

import (
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const openAPIFile = "../docs/openapi.json"

var update = flag.Bool("update", false, "write "+openAPIFile)

// summaries has every method that a person may call. One with no summary is for Saltgate's own commands, and is left out.
var summaries = map[string]string{
	"/v1/fleets/list":      "List the fleets, with their settings",
	"/v1/fleets/create":    "Make a fleet; a name that is taken is refused",
	"/v1/fleets/set":       "Change a fleet's settings, quotas or keys",
	"/v1/fleets/usage":     "Say how much of each quota a fleet uses",
	"/v1/fleets/suspend":   "Cut a fleet's minions and bridges off, and keep all that it has",
	"/v1/fleets/resume":    "Let a suspended fleet back",
	"/v1/fleets/delete":    "Cut a fleet off for good; its state is deleting until its data has been erased",
	"/v1/tokens/create":    "Make a token; an admin's makes its fleet if that is new",
	"/v1/tokens/list":      "List the tokens that can still be used, without their secrets",
	"/v1/tokens/revoke":    "Make a token admit nobody more",
	"/v1/members/list":     "List the roster, and then the pending requests",
	"/v1/members/issue":    "Enrol the key of a DER certificate request, with no token",
	"/v1/members/revoke":   "Cut a member off for good",
	"/v1/members/restore":  "Let back a minion whose key salt-key deleted",
	"/v1/members/decide":   "Accept, reject or drop a pending request",
	"/v1/members/expiries": "List the certificates that should have been renewed",
	"/v1/members/purge":    "Forget members that are gone; call it until it forgets none",
	"/v1/deletions/list":   "List the mass deletions by salt-key that wait for a person",
	"/v1/deletions/decide": "Make a mass deletion final, or undo it",
	"/v1/status":           "Say whether a job would run, and show the fleets, gateways and bridges",
	"/v1/events/read":      "Return the events after a cursor; call it every second to follow them",
	"/v1/doctor/try":       "Have each master publish a doctor's job, and say how far it came",
	"/v1/doctor/files":     "Have the bridges look at their masters' files, for the status to show",
	"/v1/minions/list":     "Show who is connected, and why the others left",
	"/v1/jobs/list":        "List the jobs, newest first",
	"/v1/jobs/get":         "Show each minion's verdict for one job and, except to a viewer, its return",
	"/v1/jobs/cancel":      "Keep a job from the minions that it still waits for",
	"/v1/audit/newest":     "Show the newest audit records, oldest first",
	"/v1/audit/list":       "List all audit records, oldest first",
	"/v1/audit/write-off":  "Put a signed record in the place of the audit records that are missing",
	"/v1/flush-journal":    "",
	"/v1/recovered":        "",
}

type (
	document struct {
		OpenAPI    string                          `json:"openapi"`
		Info       map[string]string               `json:"info"`
		Security   []map[string][]string           `json:"security"`
		Paths      map[string]map[string]operation `json:"paths"`
		Components components                      `json:"components"`
	}
	components struct {
		Schemas         map[string]*jsonschema.Schema `json:"schemas"`
		SecuritySchemes map[string]map[string]string  `json:"securitySchemes"`
	}
	operation struct {
		OperationID string          `json:"operationId"`
		Summary     string          `json:"summary"`
		Roles       []identity.Role `json:"x-roles"`
		RequestBody body            `json:"requestBody"`
		Responses   map[string]body `json:"responses"`
	}
	body struct {
		Description string                                   `json:"description,omitempty"`
		Required    bool                                     `json:"required,omitempty"`
		Content     map[string]map[string]*jsonschema.Schema `json:"content"`
	}
)

// describe adds a type's schema to the document, and returns a body that refers to it.
func (d *document) describe(t *testing.T, of reflect.Type, isRequest bool) body {
	schema, err := jsonschema.ForType(of, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[caapi.Seconds]():   {Type: "number"},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[json.RawMessage](): {},
	}})
	if err != nil {
		t.Fatal(err)
	}
	if isRequest { // a field that is left out is empty, and the method says if it needs one
		schema.Required = nil
	}
	name := of.Name()
	if _, item, isPage := strings.Cut(name, "["); isPage {
		name = strings.TrimSuffix(item[strings.LastIndex(item, ".")+1:], "]") + "Page"
	}
	d.Components.Schemas[name] = schema
	return body{Required: isRequest, Content: map[string]map[string]*jsonschema.Schema{
		"application/json": {"schema": {Ref: "#/components/schemas/" + name}},
	}}
}

func (d *document) add(t *testing.T, m api.Method, summary string) {
	answer, problem := d.describe(t, m.Response, false), d.describe(t, reflect.TypeFor[caapi.Problem](), false)
	answer.Description, problem.Description = "Done", "400 malformed, 403 refused, 429 too fast, 503 try again"
	d.Paths[m.Path] = map[string]operation{"post": {
		OperationID: strings.ReplaceAll(strings.TrimPrefix(m.Path, "/v1/"), "/", "_"), Summary: summary, Roles: m.Rights.Roles(),
		RequestBody: d.describe(t, m.Request, true), Responses: map[string]body{"200": answer, "default": problem},
	}}
}

func TestTheOpenAPIFileIsWhatTheServerServes(t *testing.T) {
	dir := Dir{Path: t.TempDir()}
	if err := dir.Init(t.Context(), nil, Root{}, ""); err != nil {
		t.Fatal(err)
	}
	s, err := newServer(t.Context(), Config{Dir: dir, Lifetime: DefaultLifetime, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	d := document{
		OpenAPI: "3.1.0", Info: map[string]string{"title": "Saltgate", "version": "1", "description": "api.md says how to call it."},
		Security: []map[string][]string{{"certificate": {}}}, Paths: map[string]map[string]operation{},
		Components: components{map[string]*jsonschema.Schema{}, map[string]map[string]string{"certificate": {"type": "mutualTLS"}}},
	}
	for _, m := range s.api.Methods() {
		summary, isKnown := summaries[m.Path]
		if isKnown != slices.Contains(m.Rights.Roles(), identity.Admin) {
			t.Errorf("%s is for %s, and summaries does not agree", m.Path, m.Rights)
		}
		if summary != "" {
			d.add(t, m, summary)
		}
	}
	want, err := json.MarshalIndent(d, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	want = fmt.Appendln(want)
	if *update {
		err = os.WriteFile(openAPIFile, want, 0o644)
	}
	if got, _ := os.ReadFile(openAPIFile); err != nil || string(got) != string(want) {
		t.Errorf("%s is out of date; run `go test ./ca -update` (%v)", openAPIFile, err)
	}
}
