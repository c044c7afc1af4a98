package console

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/history"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

// maxBytes bounds the returns in one answer.
const maxBytes = 64 << 20

// readOnly opens what any of a fleet's keys has sealed.
type readOnly record.SharingKeys

func (readOnly) Newest() (uint32, seal.Secret, error) {
	return 0, seal.Secret{}, errors.New("the CA writes no history")
}

func (keys readOnly) Of(_ context.Context, epoch uint32) (seal.Secret, error) {
	key, ok := keys[epoch]
	if !ok {
		return key, sealed.ErrNoKey
	}
	return key, nil
}

// results returns an empty answer for a job that the history does not have. No person has the key to that.
func (s *Service) results(ctx context.Context, c *api.Call, req admin.JobRequest) (caapi.JobResults, error) {
	conn := s.Fleets.Store.Conn
	last, err := conn.LastSeq(ctx, bus.History.Of(req.Fleet))
	if errors.Is(err, bus.ErrNoStream) || err == nil && last == 0 {
		return caapi.JobResults{}, nil
	}
	keys, err := s.Fleets.SharingKeys(ctx, req.Fleet)
	if err != nil {
		return caapi.JobResults{}, err
	}
	store := history.Store{Store: sealed.Store{Fleet: req.Fleet, Conn: conn, Keys: readOnly(keys)}}
	found := job{results: map[string]caapi.Result{}}
	for _, group := range []history.Group{history.Heads, history.Results} {
		if _, err := store.Read(ctx, group, req.JID, found.add); err != nil {
			return caapi.JobResults{}, err
		}
	}
	answer := caapi.JobResults{Function: found.function}
	for _, id := range slices.Sorted(maps.Keys(found.results)) {
		answer.Results = append(answer.Results, found.results[id])
	}
	if len(answer.Results) > 0 { // they may hold secrets
		c.Audit.Action, c.Audit.Name.Fleet, c.Audit.Detail = "results", req.Fleet, req.JID
	}
	return answer, nil
}

// job gathers one job's records.
type job struct {
	function []byte // as JSON
	hasLoad  bool
	results  map[string]caapi.Result
	bytes    int
}

func (j *job) add(records []history.Record) error {
	for _, r := range records {
		data := salt.Value(r.Data)
		_, hasReturned := j.results[r.Minion]
		switch {
		case r.Kind == history.Load && !j.hasLoad, r.Kind == history.Outline && j.function == nil:
			j.function = data.Get("fun").JSON()
			j.hasLoad = r.Kind == history.Load
		case r.Kind == history.Return && !hasReturned:
			j.results[r.Minion] = j.resultOf(r.Minion, data)
		}
	}
	return nil
}

func (j *job) resultOf(id string, data salt.Value) caapi.Result {
	result := caapi.Result{ID: id}
	if code, ok := data.Get("retcode").Int(); ok {
		result.Retcode = &code
	}
	if j.bytes+len(data) > maxBytes {
		result.TooLarge = true
		return result
	}
	j.bytes += len(data)
	result.Return = data.Get("return").JSON()
	return result
}
