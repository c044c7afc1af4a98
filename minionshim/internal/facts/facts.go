// Package facts keeps a minion's grains, whole mine and resources on disk, and sends them to the fleet. Every master
// must have them, and the minion tells only one.
//
// The shim calls the Change methods as the minion's requests come, and Run sends beside them.
package facts

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
)

// proxiesDir holds the files of a deltaproxy's other ids.
const proxiesDir = "proxies"

// ErrTooLarge refuses a change, and leaves what was there.
var ErrTooLarge = fault.New("keep less in it", "it would be above the limit of %d MiB", message.MaxFacts>>20)

// Key names one id's facts on one topic.
type Key struct {
	ID    string
	Topic message.Topic
}

// Store is safe for concurrent use.
type Store struct {
	dir     string
	ownID   string
	now     func() time.Time
	tally   *tally.Tally
	changed wake.Signal

	mu    sync.Mutex
	facts map[Key]fact
}

type fact struct {
	statedir.Format
	ID      string            `json:"id,omitempty"` // if it is not the minion's own
	Serial  uint64            `json:"serial"`
	Load    salt.Value        `json:"load"`
	Changed map[string]uint64 `json:"changed,omitempty"` // the Serial at which each function of a mine was last set
	Sent    time.Time         `json:"sent,omitzero"`
	Signer  seal.PublicKey    `json:"signer,omitempty"` // of what was sent

	bridge string // whose master should have it first
}

// Files returns the paths at which the shim's directory may have facts.
func Files(dir string) (paths []string) {
	others, _ := os.ReadDir(filepath.Join(dir, proxiesDir)) // only a deltaproxy has any
	for _, topic := range message.Topics() {
		paths = append(paths, filepath.Join(dir, fileName(topic)))
		for _, other := range others {
			paths = append(paths, filepath.Join(dir, proxiesDir, other.Name(), fileName(topic)))
		}
	}
	return paths
}

// Open reads the facts in the shim's directory. Their versions follow now.
func Open(dir, ownID string, now func() time.Time, problems *tally.Tally) (*Store, error) {
	s := &Store{dir: dir, ownID: ownID, now: now, tally: problems, facts: map[Key]fact{}}
	for _, path := range Files(dir) {
		stored, err := statedir.ReadJSON[fact](path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		topic := message.Topic(strings.TrimSuffix(filepath.Base(path), ".json"))
		s.facts[Key{cmp.Or(stored.ID, ownID), topic}] = stored
	}
	return s, nil
}

// Remove deletes the facts in the shim's directory.
func Remove(dir string) error {
	err := os.RemoveAll(filepath.Join(dir, proxiesDir))
	for _, topic := range message.Topics() {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, fileName(topic))))
	}
	return err
}

func fileName(topic message.Topic) string { return string(topic) + ".json" }

// save makes f the latest. On a full disk it is sent all the same. The caller holds mu.
func (s *Store) save(key Key, f fact) {
	dir := s.dir
	if key.ID != s.ownID {
		f.ID, dir = key.ID, filepath.Join(dir, proxiesDir, fmt.Sprintf("%x", sha256.Sum256([]byte(key.ID))))
	}
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = statedir.WriteJSON(filepath.Join(dir, fileName(key.Topic)), f)
	}
	if err != nil {
		s.tally.Note("grains or mine not stored", fault.WithHint(err, "make room on the disk"))
	}
	s.facts[key] = f
	s.changed.Fire()
}

func (s *Store) get(key Key) fact {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts[key]
}

// Grains returns the minion's latest.
func (s *Store) Grains() salt.Value { return s.get(Key{s.ownID, message.Grains}).Load.Get("grains") }

func (s *Store) next(old fact, load salt.Map) fact {
	return fact{Format: statedir.Current, Serial: max(old.Serial+1, uint64(s.now().UnixMicro())), Load: load.Pack()}
}

// SetResources keeps a _register_resources request.
func (s *Store) SetResources(id string, load salt.Map) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := Key{id, message.Resources}
	s.save(key, s.next(s.facts[key], load))
}

// ChangeGrains keeps a _pillar request if its grains are new. Each change costs every master a pillar.
func (s *Store) ChangeGrains(id string, load salt.Map) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := Key{id, message.Grains}
	old := s.facts[key]
	if slices.Equal(lasting(old.Load.Get("grains")), lasting(load.Get("grains"))) {
		return
	}
	s.save(key, s.next(old, load.Without("ext", "clean_cache").With("pillar_override", salt.Map{}.Pack())))
}

// lasting leaves out the grains that differ with each process.
func lasting(grains salt.Value) (pairs []string) {
	for key, value := range grains.Pairs() {
		if name := key.Text(); name != "pid" && name != "cwd" {
			pairs = append(pairs, string(key)+string(value))
		}
	}
	slices.Sort(pairs)
	return pairs
}

// ChangeMine does to the whole mine what a master does on this request. That of bridge gets the result first.
func (s *Store) ChangeMine(id string, load salt.Map, bridge string) error {
	cmd := load.Get("cmd").Text()
	added, err := salt.ParseMap(load.Get("data"))
	if cmd == "_mine" && err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	key := Key{id, message.Mine}
	old := s.facts[key]
	mine, _ := salt.ParseMap(old.Load.Get("data")) // there is none at first
	if replace, _ := load.Get("clear").Bool(); replace || cmd == "_mine_flush" {
		mine = nil
	}
	if cmd == "_mine_delete" {
		mine = mine.Without(load.Get("fun").Text())
	}
	for _, entry := range added {
		mine = mine.With(entry.Key, entry.Value)
	}
	now := s.next(old, salt.Map{{Key: "cmd", Value: salt.Str("_mine")}, {Key: "data", Value: mine.Pack()}})
	if len(now.Load) > message.MaxFacts {
		return ErrTooLarge
	}
	now.bridge, now.Changed = bridge, map[string]uint64{}
	for _, entry := range mine {
		now.Changed[entry.Key] = cmp.Or(old.Changed[entry.Key], old.Serial)
	}
	for _, entry := range added {
		now.Changed[entry.Key] = now.Serial
	}
	s.save(key, now)
	return nil
}

// AwaitSent returns once the fleet has the latest facts under key, or ctx ends.
func (s *Store) AwaitSent(ctx context.Context, key Key) {
	_ = s.changed.Until(ctx, func() bool { return !s.get(key).Sent.IsZero() })
}
