package exchange

import (
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
)

// batchTime is for how long a batch is worked on. The shim's other entries take it for stuck after 3 s.
const batchTime = 1500 * time.Millisecond

// serveEvents handles the events of a batch in order, each as if it had come alone. It stops at the first that is not taken.
func (s *Server) serveEvents(x *exchange) message.Reply {
	body, err := x.Body(message.MaxBatchSize)
	if err != nil {
		return message.Reply{Status: message.Refused, Reason: err.Error()}
	}
	events, err := pack.Decode[[]message.Event](body)
	if err != nil || len(events) > message.MaxBatch {
		return message.Reply{Status: message.Refused, Reason: "it is no batch of events, or too long a one"}
	}
	began, taken := time.Now(), 0
	for _, event := range events {
		if event.Outbox == 0 || len(event.Load) == 0 || time.Since(began) > batchTime || x.ctx.Err() != nil {
			break
		}
		head := message.RequestHead{Kind: message.KindSalt, Outbox: event.Outbox, Body: message.Extent{Size: len(event.Load)}}
		reply := s.handle(x, &Request{Minion: x.Minion, Head: head, opened: event.Load})
		if reply.Status != message.OK {
			break
		}
		taken++
	}
	return message.Reply{Status: message.OK, Body: pack.Encode(taken)}
}
