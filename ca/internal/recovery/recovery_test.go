package recovery

import (
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/record"
)

func TestWhichOlderRecordStandsAgainstWhatARestoredCAHasWritten(t *testing.T) {
	entry := func(state record.State, enrolled, changed int64) record.Member {
		return record.Member{Key: []byte{byte(enrolled)}, State: state, Enrolled: time.Unix(enrolled, 0), Changed: time.Unix(changed, 0)}
	}
	unconfirmed := entry(record.Suspended, 1, 9)
	unconfirmed.Suspension, unconfirmed.Origin.By = record.Unconfirmed, record.ByCertificate
	accepted := entry(record.Active, 1, 9)
	accepted.Origin.By = record.ByCertificate
	for name, c := range map[string]struct {
		handed, known record.Member
		want          bool
	}{
		"a revocation, over a later change of key": {entry(record.Revoked, 1, 5), entry(record.Active, 1, 1), true},
		"a revocation, over a later restoration":   {entry(record.Revoked, 1, 5), entry(record.Active, 1, 9), true},
		"a revocation, over a new host":            {entry(record.Revoked, 1, 5), entry(record.Active, 9, 9), false},
		"a suspension that it never knew":          {entry(record.Suspended, 1, 5), entry(record.Active, 1, 1), true},
		"a suspension that it has ended":           {entry(record.Suspended, 1, 5), entry(record.Active, 1, 9), false},
		"an enrolment, over a revocation":          {entry(record.Active, 1, 1), entry(record.Revoked, 1, 9), false},
		"a new host, over the one before it":       {entry(record.Active, 5, 5), entry(record.Active, 1, 9), true},
		"a new host, over a revocation":            {entry(record.Active, 5, 5), entry(record.Revoked, 1, 9), false},
		"an enrolment, over the host's own word":   {entry(record.Active, 1, 1), unconfirmed, true},
		"a revocation, over the host's own word":   {entry(record.Revoked, 1, 5), unconfirmed, true},
		"a revocation, over a person's guess":      {entry(record.Revoked, 1, 5), accepted, true},
	} {
		if got := outranks(c.handed, c.known); got != c.want {
			t.Errorf("%s: it stands: %t", name, got)
		}
	}
}
