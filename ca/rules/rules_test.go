package rules

import (
	"strings"
	"testing"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	queue = "aws:\n  queues: [{url: 'https://sqs.eu-west-1.amazonaws.com/011122223333/q'}]\n  rules:\n"
	jwt   = "jwt:\n- {issuer: 'https://i', audience: a, "
)

func TestDefaultsAndSpellings(t *testing.T) {
	text := "\ufeff" + queue + "  - {account: 011122223333, group: 'web-*', ephemeral: 1d}\n  - {account: '444455556666', prefix: acme-}\n"
	f, err := Parse("rules.yaml", []byte(strings.ReplaceAll(text, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{`minion "web-1-i-0a"`, `minion "acme-i-0a"`} {
		if name, err := f.AWS.Rules[i].Name(awsid.Document{Instance: "i-0a"}, "web-1"); err != nil || name.String() != want {
			t.Errorf("rule %d gives %s, %v", i, name, err)
		}
	}
	if q := f.AWS.Queues[0]; q.Region != "eu-west-1" || !f.AWS.Fed("011122223333") || f.AWS.Rules[0].Ephemeral.Hours() != 24 {
		t.Errorf("got %+v", f.AWS)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, cause := range map[string]string{
		"asw: {}":                             `line 1: there is no setting "asw"`,
		"aws: {}\n---\nx:":                    "a second YAML document",
		"jwt: x":                              "line 1: a str does not belong here",
		queue + "  - {account: 011122223333}": "either `group` or `prefix`",
		queue + "  - {account: 1, group: g}":  "not an account",
		queue + "  - {account: 444455556666, group: g}":                                           "no queue has notices",
		queue + "  - {account: 011122223333, prefix: p}":                                          "has one",
		queue + "  - {account: 011122223333, group: g, role: bridge}":                             "need `iam-role`",
		queue + "  - {account: 011122223333, group: g, id: '{name}'}":                             "no value for {name}",
		queue + "  - {account: 011122223333, group: g, id: {group}}":                              "a map does not belong here",
		queue + "  - {account: 011122223333, group: g, ephemeral: 5}":                             "not a length of time",
		queue + "  - {account: 444455556666, prefix: p, role: gateway}":                           "needs `group`",
		queue + "  - {account: 444455556666, prefix: a}\n  - {account: 777788889999, prefix: ab}": "one starts the other",
		strings.Replace(queue, "}]", ", compare-every: 10ms}]", 1):                                "below a second",
		strings.Replace(queue, "}]", ", ec2-endpoint: 'http://e'}]", 1):                           "not a safe URL",
		jwt + "id: x}":                              "needs `claims`",
		jwt + "claims: {sub: s}}":                   "is empty",
		jwt + "claims: {sub: s}, id: '{sub'}":       "stray brace",
		jwt + "claims: {sub: s}, keys: 'http://i'}": "not a safe URL",
	} {
		if _, err := Parse("rules.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), cause) || fault.Hint(err) == "" {
			t.Errorf("%q gave %v, want %q and a hint", text, err, cause)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(queue + "  - {account: 011122223333, group: g}")
	f.Add(jwt + "claims: {sub: s}, id: '{sub:last}'}")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "certificates") || strings.Contains(text, "issuer-ca") {
			t.Skip("it would name any file")
		}
		if _, err := Parse(dir+"/rules.yaml", []byte(text)); err != nil && fault.Hint(err) == "" {
			t.Errorf("%v has no next step", err)
		}
	})
}
