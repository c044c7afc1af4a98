package requests

import (
	"context"
	"errors"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/exchange"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// aheadTime leaves the minion most of the 2 s for which an answer may be used.
	aheadTime = 600 * time.Millisecond
	// maxAhead bounds one answer, as it may be of no use.
	maxAhead = 64 << 10
)

// serveAhead answers questions that a shim expects of its minion, each as if the minion had asked it. It answers only as
// many as an idle master can in a short time, as the minion will ask the rest itself.
func (h *Handler) serveAhead(ctx context.Context, r *exchange.Request) message.Reply {
	body, err := r.Body(message.MaxBatchSize)
	if err != nil {
		return failed(message.Refused, err)
	}
	questions, err := pack.Decode[[][]byte](body)
	if err != nil || len(questions) > message.MaxBatch {
		return failed(message.Refused, errors.New("it is no list of questions, or too long a one"))
	}
	ctx, cancel := context.WithTimeout(ctx, aheadTime)
	defer cancel()
	var answers []message.FileAnswer
	size := 0
	for _, question := range questions {
		if ctx.Err() != nil || size > message.MaxBatchSize || h.Turns.IsBehind() {
			break
		}
		for _, answer := range h.answerAhead(ctx, r, question) {
			answers = append(answers, answer)
			size += len(answer.Answer)
		}
	}
	return message.Reply{Status: message.OK, Body: pack.Encode(answers)}
}

// answerAhead returns the answer to a question. For a file's content it adds the next, which tells the minion that it has all.
func (h *Handler) answerAhead(ctx context.Context, r *exchange.Request, question salt.Value) []message.FileAnswer {
	load, err := salt.ParseMap(question)
	if err != nil || len(question) > maxQuestion {
		return nil
	}
	answer := h.askAhead(ctx, r, load)
	if answer == nil {
		return nil
	}
	answers := []message.FileAnswer{{Load: question, Answer: answer}}
	data, _ := answer.Get("data").Bytes()
	offset, isContent := load.Get("loc").Int()
	if !isContent || len(data) == 0 {
		return answers
	}
	load = load.With("loc", salt.Int(offset+int64(len(data))))
	if end := h.askAhead(ctx, r, load); end != nil {
		answers = append(answers, message.FileAnswer{Load: load.Pack(), Answer: end})
	}
	return answers
}

// askAhead returns nil if there is no small answer. The minion's own question then shows why.
func (h *Handler) askAhead(ctx context.Context, r *exchange.Request, load salt.Map) salt.Value {
	load, err := h.authorize(r, load)
	cmd := load.Get("cmd").Text()
	if err != nil || !h.Files.CanShare(r.Minion, cmd) || h.admit(r, cmd) != nil {
		return nil
	}
	answer, err := h.Files.Ask(ctx, load.Get("id").Text(), load)
	if err != nil || len(answer) > maxAhead {
		return nil
	}
	return answer
}
