package fileserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	surveyFile  = "saltgate-files.txt" // in cachedir; the names never leave the master
	maxSurveyed = 200_000
)

// Surveyor hashes what the master serves, whenever an admin's doctor asks.
type Surveyor struct {
	master Master
	tally  *tally.Tally
	asked  chan struct{} // one may wait while another runs
	latest atomic.Pointer[bus.Survey]
}

// NewSurveyor returns one that must be run. It asks in turn with the minions.
func NewSurveyor(from Master, turns *master.Scheduler, problems *tally.Tally) *Surveyor {
	s := &Surveyor{master: inTurn{from, turns}, tally: problems, asked: make(chan struct{}, 1)}
	s.latest.Store(&bus.Survey{})
	return s
}

// Ask starts a survey, and does not wait for it.
func (s *Surveyor) Ask(*nats.Msg) {
	select {
	case s.asked <- struct{}{}:
	default:
	}
}

// Latest returns the last survey that has ended.
func (s *Surveyor) Latest() bus.Survey { return *s.latest.Load() }

// Run calls done after each survey, until ctx ends.
func (s *Surveyor) Run(ctx context.Context, done func()) {
	for round := 1; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-s.asked:
		}
		survey := s.survey(ctx)
		survey.Round = round
		s.latest.Store(&survey)
		done()
	}
}

func (s *Surveyor) survey(ctx context.Context) bus.Survey {
	lines, err := s.hashFiles(ctx)
	if err != nil {
		return bus.Survey{Problem: fmt.Sprintf("%.200s", err)}
	}
	text := []byte(strings.Join(lines, ""))
	path := filepath.Join(s.master.Config().CacheDir, surveyFile)
	s.tally.NoteError(ctx, "cannot write the list of files", masterfs.WriteFile(path, text, 0o600))
	return bus.Survey{Files: len(lines), Digest: fmt.Sprintf("%x", sha256.Sum256(text))}
}

// hashFiles returns a sorted line for each file.
func (s *Surveyor) hashFiles(ctx context.Context) (lines []string, err error) {
	envs, err := s.master.Own(ctx, "_file_envs")
	if err != nil {
		return nil, err
	}
	for env := range envs.Items() {
		files, err := listFiles(ctx, s.master, env, s.tally)
		if err != nil {
			return nil, err
		}
		for path := range files.Items() {
			if len(lines) == maxSurveyed {
				return nil, errors.New("the master serves too many files to compare")
			}
			answer, err := s.master.Own(ctx, "_file_hash", salt.Field{Key: "saltenv", Value: env}, salt.Field{Key: "path", Value: path})
			if err != nil {
				return nil, err
			}
			hash := answer.Get("hsum").Text() // a file that has just gone has none
			lines = append(lines, fmt.Sprintf("%q %q %q\n", env.Text(), path.Text(), hash))
		}
	}
	slices.Sort(lines)
	return lines, nil
}

// inTurn is a master whose calls wait for their turn.
type inTurn struct {
	Master
	turns *master.Scheduler
}

func (m inTurn) Own(ctx context.Context, cmd string, fields ...salt.Field) (salt.Value, error) {
	release, err := m.turns.Turn(ctx, master.Queries, "")
	if err != nil {
		return nil, err
	}
	defer release()
	return m.Master.Own(ctx, cmd, fields...)
}
