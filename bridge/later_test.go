package bridge

import (
	"testing"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

// Later releases of Salt answer so when they have not carried a request out.
func TestClearRefusalsAreNotTakenForAnswers(t *testing.T) {
	as, session := &salt.Minion{}, &salt.Session{}
	for name, said := range map[string]salt.Map{
		"routing": {{Key: "error", Value: salt.Str("no such pool")}, {Key: "success", Value: salt.Bool(false)}},
		"cluster": {{Key: "enc", Value: salt.Str("clear")}, {Key: "load", Value: salt.Map{{Key: "cluster_retry", Value: salt.Bool(true)}}.Pack()}},
	} {
		v, err := as.OpenReply(session, salt.Call{}, said.Pack())
		if got := replyOf(v, err, master.Reports); got.Status != message.Declined {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
