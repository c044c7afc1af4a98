package members

import (
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

func TestWhoMayTakeAnID(t *testing.T) {
	now := time.Now()
	before, after := now.Add(-time.Hour), now.Add(time.Hour)
	jwt := func(subject string, issued time.Time) record.Origin {
		return record.Origin{By: record.ByJWT, Subject: subject, Issued: issued}
	}
	holder := func(state record.State, exit record.Exit) record.Member {
		return record.Member{Key: []byte("old"), State: state, Exit: exit, Changed: now, Origin: jwt("db", now)}
	}
	active, revoked, removed := holder(record.Active, ""), holder(record.Revoked, ""), holder(record.Revoked, record.Removed)
	deleted := holder(record.Suspended, "")
	deleted.Suspension, deleted.Token = record.Deleted, "first"
	for name, c := range map[string]struct {
		holder  record.Member
		asks    Admission
		refusal string
	}{
		"a free id":                     {record.Member{}, Admission{}, ""},
		"a token, from an active one":   {active, Admission{Granted: after}, "enrolled already"},
		"a token that replaces":         {active, Admission{Granted: before, Replace: true}, ""},
		"a token, from a suspended one": {holder(record.Suspended, ""), Admission{Granted: after}, ""},
		"a token before a suspension":   {holder(record.Suspended, ""), Admission{Granted: before}, "after the token was made"},
		"a rebuilt host's own token":    {deleted, Admission{Granted: before, IsNamed: true, Token: "second"}, ""},
		"a deleted host's own token":    {deleted, Admission{Granted: before, IsNamed: true, Token: "first"}, "after the token was made"},
		"any token before a deletion":   {deleted, Admission{Granted: before, Token: "second"}, "after the token was made"},
		"a token after a revocation":    {revoked, Admission{Granted: after}, ""},
		"a token before a revocation":   {revoked, Admission{Granted: before, Replace: true}, "after the token was made"},
		"a token before a removal":      {removed, Admission{Granted: before}, ""},
		"a revoked key":                 {revoked, Admission{Key: []byte("old"), Granted: after}, "was revoked"},
		"another mandate":               {active, Admission{Key: []byte("old"), Mandate: identity.Proxies}, "another mandate"},
		"a rule, from an active one":    {active, Admission{Origin: jwt("db", after)}, "enrolled already"},
		"a rule, after a revocation":    {revoked, Admission{Origin: jwt("db", after), Replace: true}, "was revoked"},
		"a rule, after a removal":       {removed, Admission{Origin: jwt("db", after)}, ""},
		"a newer identity token":        {active, Admission{Origin: jwt("db", after), Replace: true}, ""},
		"the same identity token":       {active, Admission{Origin: jwt("db", now), Replace: true}, "with this identity token"},
		"another subject's token":       {active, Admission{Origin: jwt("web", after), Replace: true}, "enrolled already"},
	} {
		if c.asks.Key == nil {
			c.asks.Key = []byte("new")
		}
		err := c.asks.Apply(&c.holder)
		isTaken := err == nil && c.holder.State == record.Active && c.holder.Key.Equal(c.asks.Key)
		isRefused := err != nil && strings.Contains(err.Error(), c.refusal)
		if c.refusal == "" && !isTaken || c.refusal != "" && !isRefused {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnOldTokenNeverUndoesARevocation(t *testing.T) {
	m := record.Member{Key: []byte("stolen"), State: record.Revoked, Changed: time.Now().Add(-time.Minute)}
	for _, key := range []string{"rebuilt", "rebuilt again"} {
		if err := (Admission{Key: []byte(key), Granted: time.Now(), Replace: true}).Apply(&m); err != nil {
			t.Fatal(err)
		}
		leaked := Admission{Key: []byte("thief's"), Granted: time.Now().Add(-time.Hour), Replace: true}
		if err := leaked.Apply(&m); err == nil || !strings.Contains(err.Error(), "revoked after") {
			t.Errorf("once the host is %s, a token from before its revocation gives %v", key, err)
		}
	}
}
