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
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	surveyFile  = "saltgate-files.txt" // in cachedir; the names never leave the master
	maxSurveyed = 200_000

	// Between two looks it rests at least this long, and so many times as long as the last took. So the master gives it
	// about a hundredth of one worker, or a twentieth while its files differ from a peer's.
	restIfAlike, timesIfAlike   = 20 * time.Second, 100
	restIfUnlike, timesIfUnlike = 3 * time.Second, 20
)

// Surveyor hashes what the master serves, when a doctor asks, and now and then while the fleet has another master.
type Surveyor struct {
	master Master
	peers  *fleet.Peers
	health *health.Monitor
	tally  *tally.Tally
	asked  chan struct{} // one may wait while another runs
	latest atomic.Pointer[bus.Survey]
}

// NewSurveyor returns one that must be run. It asks in turn with the minions.
func NewSurveyor(from Master, turns *master.Scheduler, peers *fleet.Peers, monitor *health.Monitor, problems *tally.Tally) *Surveyor {
	s := &Surveyor{master: inTurn{from, turns}, peers: peers, health: monitor, tally: problems, asked: make(chan struct{}, 1)}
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
	ended, took := time.Now(), time.Duration(0)
	for ctx.Err() == nil {
		round := s.Latest().Round
		select {
		case <-ctx.Done():
			return
		case <-s.asked:
			round++
		case <-time.After(time.Second):
			if !s.isDue(time.Since(ended), took) {
				continue
			}
		}
		began := time.Now()
		survey := s.survey(ctx, round)
		ended, took = time.Now(), time.Since(began)
		s.latest.Store(&survey)
		done()
	}
}

func (s *Surveyor) isDue(rested, took time.Duration) bool {
	peers := s.peers.Live()
	differs := func(peer bus.BridgeAdvert) bool {
		return peer.Survey.Digest != "" && peer.Survey.Digest != s.Latest().Digest
	}
	switch {
	case len(peers) == 0 || !s.health.IsUp():
		return false
	case slices.ContainsFunc(peers, differs):
		return rested > max(restIfUnlike, timesIfUnlike*took)
	}
	return rested > max(restIfAlike, timesIfAlike*took)
}

func (s *Surveyor) survey(ctx context.Context, round int) bus.Survey {
	last, began := s.Latest(), time.Now()
	lines, err := s.hashFiles(ctx)
	if err != nil {
		return bus.Survey{Round: round, Problem: fmt.Sprintf("%.200s", err)}
	}
	text := []byte(strings.Join(lines, ""))
	now := bus.Survey{Round: round, Files: len(lines), Digest: fmt.Sprintf("%x", sha256.Sum256(text)), From: time.Now(), To: began}
	if now.Digest == last.Digest {
		now.From = last.From
	}
	if now.Digest != last.Digest || round != last.Round {
		path := filepath.Join(s.master.Config().CacheDir, surveyFile)
		s.tally.NoteError(ctx, "cannot write the list of files", masterfs.WriteFile(path, text, 0o600))
	}
	return now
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
