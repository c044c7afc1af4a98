package requests

import (
	"io"
	"testing"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/returns"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

// Later releases of Salt answer so when they have not carried a request out.
func TestClearRefusalsAreNotTakenForAnswers(t *testing.T) {
	as, session := &salt.Minion{}, &salt.Session{}
	for name, said := range map[string]salt.Map{
		"routing": {{Key: "error", Value: salt.Str("no such pool")}, {Key: "success", Value: salt.Bool(false)}},
		"cluster": {
			{Key: "enc", Value: salt.Str("clear")},
			{Key: "load", Value: salt.Map{{Key: "cluster_retry", Value: salt.Bool(true)}}.Pack()},
		},
	} {
		_, err := as.OpenReply(session, salt.Call{}, said.Pack())
		if got := replyToError(err, master.Reports); got.Status != message.Declined {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOnlyWhatSurelyDidNotRunIsUntaken(t *testing.T) {
	for _, c := range []struct {
		err   error
		class master.Class
		want  message.Status
	}{
		{master.Untaken(io.EOF), master.Queries, message.Untaken},
		{master.Untaken(salt.ErrWrongKey), master.Reports, message.Untaken},
		{io.EOF, master.Reports, message.Unsure},
		{salt.ErrWrongKey, master.Queries, message.Unsure},
		{salt.ErrWrongKey, master.Reports, message.OK},
		{returns.ErrRaised, master.Reports, message.Declined},
		{refusal{io.EOF}, master.Reports, message.Refused},
	} {
		if got := replyToError(c.err, c.class).Status; got != c.want {
			t.Errorf("%#v of class %d is %s, want %s", c.err, c.class, got, c.want)
		}
	}
}
