package miniondata

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

// shareWait bounds how long a minion's pillar waits for NATS.
const shareWait = 2 * time.Second

// maxMineTries bounds how long one mine can keep a master from being ready.
const maxMineTries = 5

// masterError is a failure at the master, which may be one minion's alone.
type masterError struct{ error }

// mustPrecedeReadiness reports whether a task that has failed is tried again before the master counts as whole. Any other
// waits aside, so that one minion does not keep the master from being ready.
func mustPrecedeReadiness(t task, tries int, err error) bool {
	atMaster, isAtMaster := errors.AsType[masterError](err)
	if !isAtMaster {
		return master.IsUntaken(err)
	}
	// Storing a mine runs nothing of the minion's, so a master that gives no answer is only slow. It must not go on
	// to serve a part of the mine.
	return t.topic == message.Mine && errors.Is(atMaster.error, master.ErrNoAnswer) && tries < maxMineTries
}

// apply takes the master from what it has to what the fleet has.
func (s *Seeder) apply(ctx context.Context, t task) error {
	signer := s.copy.roster.Speaker(t.id).Key
	if signer == nil || !s.master.IsFiled(t.id) {
		return nil // filing its key brings it up again
	}
	said, err := s.copy.facts(t.id, t.topic)
	if err != nil || said.Version == 0 {
		return err
	}
	m, _, err := s.copy.marks(t.id)
	if master.IsUntaken(err) {
		return err
	}
	had, now := s.seedOf(t), seed{Version: said.Version, Signer: binary.BigEndian.Uint64(signer[1:])}
	if had.Signer != now.Signer {
		had = seed{Again: had.Again}
	}
	if said.Version < had.Version { // NATS has gone back
		return nil
	}
	switch t.topic {
	case message.Mine:
		now.Functions, err = s.applyMine(ctx, t.id, said, m, had)
	case message.Grains:
		now.Refreshes = m.Refreshes
		now.Cleared, err = s.applyGrains(ctx, t.id, said, m, had)
	case message.Resources:
		err = s.applyResources(ctx, t.id, said, had)
	}
	if err == nil {
		s.update(func() { s.cache.set(t.id, t.topic, now) })
	}
	return err
}

func (s *Seeder) seedOf(t task) seed {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cache.Minions[t.id][t.topic]
}

func (s *Seeder) request(ctx context.Context, id, cmd string, load salt.Map) (salt.Value, error) {
	answer, err := s.master.Request(ctx, id, load.Without("sig", "serial").With("cmd", salt.Str(cmd)))
	if err != nil {
		return nil, masterError{err}
	}
	return answer, nil
}

// applyMine returns the functions that the master then has. It flushes only a mine of unknown content, as that
// leaves it empty for a moment.
func (s *Seeder) applyMine(ctx context.Context, id string, said message.Facts, m marks, had seed) (functions []string, err error) {
	mine, err := m.mineOf(said)
	if err != nil {
		return nil, err
	}
	for _, f := range mine {
		functions = append(functions, f.Key)
	}
	if had.Version == 0 || len(had.Functions) > 0 && len(mine) == 0 {
		_, err = s.request(ctx, id, "_mine_flush", nil)
		had.Functions = nil
	}
	for _, name := range had.Functions {
		if err == nil && mine.Get(name) == nil {
			_, err = s.request(ctx, id, "_mine_delete", salt.Map{{Key: "fun", Value: salt.Str(name)}})
		}
	}
	if err == nil && len(mine) > 0 && said.Version != had.Version { // with clear set, Salt raises
		_, err = s.request(ctx, id, "_mine", salt.Map{{Key: "data", Value: mine.Pack()}, {Key: "clear", Value: salt.Bool(false)}})
	}
	return functions, err
}

// applyGrains has the master render the minion's pillar, which is how it learns both. It returns the banks that are cleared.
func (s *Seeder) applyGrains(ctx context.Context, id string, said message.Facts, m marks, had seed) (cleared []Bank, err error) {
	cleared = m.clearedOf(said.Version)
	isStale := said.Version != had.Version || m.Refreshes != had.Refreshes ||
		slices.ContainsFunc(had.Cleared, func(bank Bank) bool { return !slices.Contains(cleared, bank) })
	renders := isStale && len(cleared) < 2
	if renders {
		if err := s.render(ctx, id, said, had.Again); err != nil {
			return nil, err
		}
	}
	if len(cleared) > 0 && (renders || !slices.Equal(cleared, had.Cleared)) {
		s.update(func() { s.flushes[id] = cleared })
		return nil, nil // until the flush is done
	}
	return cleared, nil
}

func (s *Seeder) render(ctx context.Context, id string, said message.Facts, again bool) error {
	load, err := salt.ParseMap(said.Load)
	if err != nil {
		return err
	}
	// Under pillar_cache the master would keep the pillar that it has.
	pillar, err := s.request(ctx, id, "_pillar", load.With("clean_cache", salt.Bool(true)))
	if err != nil {
		return err
	}
	s.update(func() {
		s.pillars[id] = sha256.Sum256(pillar)
		if !s.whole && !again {
			s.early[id] = true
		}
	})
	return nil
}

func (s *Seeder) applyResources(ctx context.Context, id string, said message.Facts, had seed) error {
	load, err := salt.ParseMap(said.Load)
	if err != nil {
		return err
	}
	s.update(func() {
		maps.DeleteFunc(s.resources, func(_, manager string) bool { return manager == id })
		for _, ofOneType := range load.Get("resources").Pairs() {
			for resource := range ofOneType.Items() {
				s.resources[resource.Text()] = id
			}
		}
	})
	if said.Version != had.Version {
		_, err = s.request(ctx, id, "_register_resources", load)
	}
	return err
}

// PillarServed has the other masters render a minion's pillar too, if this one has just given it a new one,
// or the minion has asked for a refresh, or its data was cleared.
func (s *Seeder) PillarServed(ctx context.Context, id string, load salt.Map, pillar salt.Value) {
	if !IsOwnPillar(load) || s.copy.entriesOf(id)[message.Grains].Sealed == nil { // its first grains are on their way
		return
	}
	m, _, _ := s.copy.marks(id) // mark says what is wrong
	wasCleared := m.Cleared[Grains] > 0 || m.Cleared[Pillar] > 0
	isRefresh, _ := load.Get("clean_cache").Bool()
	digest := sha256.Sum256(pillar)
	var isNew bool
	s.update(func() { isNew, s.pillars[id] = s.pillars[id] != digest, digest })
	if !isNew && !isRefresh && !wasCleared {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shareWait)
	defer cancel()
	err := s.copy.mark(ctx, id, func(m *marks) {
		delete(m.Cleared, Grains)
		delete(m.Cleared, Pillar)
		m.Refreshes++
		if !wasCleared { // else a flush may still be on its way here
			s.update(func() { s.cache.skipRefresh(id, m.Refreshes) })
		}
	})
	if err != nil {
		s.update(func() { delete(s.pillars, id) })
		s.tally.Note("other masters not told of a new pillar", err, "minion", id)
	}
}

// IsOwnPillar is false for a _pillar request with additions, which is for a single run.
func IsOwnPillar(load salt.Map) bool {
	for range load.Get("pillar_override").Pairs() {
		return false
	}
	return load.Get("ext").IsNil()
}
