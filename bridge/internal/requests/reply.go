package requests

import (
	"errors"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/returns"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

// refusal marks a request that no bridge would take, so the shim must not send it again.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// replyToError tells the shim whether the request was carried out, and whether to send it again.
func replyToError(err error, class master.Class) message.Reply {
	_, isRefusal := errors.AsType[refusal](err)
	said, isClear := errors.AsType[*salt.ClearReply](err)
	switch {
	case isRefusal:
		return failed(message.Refused, err)
	case master.IsUntaken(err):
		return failed(message.Untaken, err)
	case errors.Is(err, message.ErrTooLarge): // the master's answer is
		reply := failed(message.Refused, err)
		reply.TooLarge = true
		return reply
	case errors.Is(err, returns.ErrRaised), errors.Is(err, returns.ErrUnsigned):
		return failed(message.Declined, err)
	case isClear:
		return message.Reply{Status: message.Declined, Reason: said.Error(), Body: said.Value}
	case class == master.Reports && master.WasTaken(err):
		return message.Reply{Status: message.OK}
	}
	return failed(message.Unsure, err)
}

func failed(status message.Status, why error) message.Reply {
	reason := why.Error()
	if hint := fault.Hint(why); hint != "" {
		reason += "; " + hint
	}
	return message.Reply{Status: status, Reason: reason}
}
