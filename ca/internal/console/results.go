package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// read gathers nothing of a job that the history does not have. No person has the key to that.
func (s *Service) read(ctx context.Context, fleet, jid string, into *job, groups ...history.Group) error {
	conn := s.Fleets.Store.Conn
	last, err := conn.LastSeq(ctx, bus.History.Of(fleet))
	if errors.Is(err, bus.ErrNoStream) || err == nil && last == 0 {
		return nil
	}
	keys, err := s.Fleets.SharingKeys(ctx, fleet)
	if err != nil {
		return err
	}
	store := history.Store{Store: sealed.Store{Fleet: fleet, Conn: conn, Keys: readOnly(keys)}}
	for _, group := range groups {
		if _, err := store.Read(ctx, group, jid, into.add); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) functionOf(ctx context.Context, fleet, jid string) (json.RawMessage, error) {
	var found job
	err := s.read(ctx, fleet, jid, &found, history.Heads)
	return found.function, err
}

func (s *Service) results(ctx context.Context, c *api.Call, req admin.ResultsRequest) (caapi.JobResults, error) {
	found := job{only: req.Minions, results: map[string]caapi.Result{}}
	if err := s.read(ctx, req.Fleet, req.JID, &found, history.Heads, history.Results); err != nil {
		return caapi.JobResults{}, err
	}
	results := caapi.JobResults{Function: found.function}
	for _, id := range slices.Sorted(maps.Keys(found.results)) {
		results.Results = append(results.Results, found.results[id])
	}
	if len(results.Results) == 0 {
		return results, nil
	}
	c.Audit.Action, c.Audit.Name.Fleet, c.Audit.Detail = "results", req.Fleet, req.JID // they may hold secrets
	if req.For != "" {
		c.Audit.Detail += fmt.Sprintf(", for %.400s", req.For)
	}
	return results, nil
}

// job gathers one job's records.
type job struct {
	only     []string // the minions that are wanted; none is all
	function []byte   // as JSON
	hasLoad  bool
	results  map[string]caapi.Result
	bytes    int
}

func (j *job) add(records []history.Record) error {
	for _, r := range records {
		data := salt.Value(r.Data)
		_, hasReturned := j.results[r.Minion]
		isWanted := j.results != nil && (len(j.only) == 0 || slices.Contains(j.only, r.Minion))
		switch {
		case r.Kind == history.Load && !j.hasLoad, r.Kind == history.Outline && j.function == nil:
			j.function = functionOf(data)
			j.hasLoad = r.Kind == history.Load
		case r.Kind == history.Return && !hasReturned && isWanted:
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

// functionOf is bounded, as lists of jobs keep it in memory.
func functionOf(load salt.Value) []byte {
	const maxSize = 1 << 10
	function := load.Get("fun")
	if len(function) > maxSize {
		function = salt.Str("(too long to show)")
	}
	return function.JSON()
}
