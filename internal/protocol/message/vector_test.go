package message

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// The file is for whoever writes a shim, and docs/protocol.md says what is in it.
func TestTheSessionVectorOpens(t *testing.T) {
	text, err := os.ReadFile("testdata/session.json")
	check(t, err)
	var v struct {
		BoxSecret, Granted, Key, Exchange, Head, Body, ReplyHead, ReplyBody []byte
		Payload, Answer                                                     string
	}
	check(t, json.Unmarshal(text, &v))
	session, err := OpenSession(seal.Secret(v.BoxSecret).Box(), v.Granted)
	if err != nil || session.key != seal.Secret(v.Key) {
		t.Fatalf("the grant gives another key: %v", err)
	}
	x, head, err := session.OpenRequest(ExchangeID(v.Exchange), v.Head)
	check(t, err)
	payload, err := x.OpenBody(head, v.Body, MaxSize)
	check(t, err)
	reply, err := x.OpenReply(v.ReplyHead)
	check(t, err)
	answer, err := x.OpenReplyBody(v.ReplyBody)
	if err != nil || string(payload) != v.Payload || reply.Status != OK || string(answer) != v.Answer {
		t.Errorf("got %q, %+v, %q, %v", payload, reply, answer, err)
	}
}
