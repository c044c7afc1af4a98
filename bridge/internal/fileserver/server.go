// Package fileserver is the bridge's use of its master's file server.
//
// A Server spares the master work: minions that ask the same thing share a call, and large files are cached. The
// request handler calls it from many goroutines. A Check holds back a master that has no files yet, and a Surveyor
// hashes them for an admin's doctor. Each of the three has a Run.
package fileserver

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

const (
	// A smaller file costs the master no more than the question whether it has changed.
	largeFile = 128 << 10
	maxCached = 128 << 20 // one file
	// fillWait is how long transfers wait for a file to be read, before they go to the master.
	fillWait = 10 * time.Second
)

var (
	sharedCommands = []string{
		"_serve_file", "_file_find", "_file_hash", "_file_hash_and_stat",
		"_file_list", "_file_list_emptydirs", "_dir_list", "_symlink_list", "_file_envs",
	}
	// These answer every minion alike. Somebody's own backend may not.
	stockBackends = []string{"roots", "git", "gitfs", "hg", "hgfs", "svn", "svnfs", "s3", "s3fs", "minion", "minionfs"}
	strongHashes  = map[string]func() hash.Hash{"sha224": sha256.New224, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}
)

// Master is what this package needs of master.Client.
type Master interface {
	Config() *saltconf.Master
	Own(ctx context.Context, cmd string, fields ...salt.Field) (salt.Value, error)
}

// Config is what a Server needs.
type Config struct {
	Off     bool // every request goes to the master as its own call
	Master  Master
	Turns   *master.Scheduler
	IsFiled func(id string) bool // whether the master has accepted the id
	Tasks   *task.Group
	Log     *slog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	Config
	calls *sharedCalls
	cache *cache

	mu      sync.Mutex
	filling context.Context // ends with the one file that is being read, or its fillWait; nil if none is
}

// NewServer returns one that must be run.
func NewServer(config Config) *Server {
	return &Server{Config: config, calls: newSharedCalls(config.Master, config.Turns, config.Tasks), cache: newCache()}
}

// Run drops what nobody uses, until ctx ends.
func (s *Server) Run(ctx context.Context) { retry.Every(ctx, transferGap, s.cache.sweep) }

// CanShare reports whether Serve may answer a minion's command.
func (s *Server) CanShare(minion, cmd string) bool {
	if s.Off || !slices.Contains(sharedCommands, cmd) || !s.IsFiled(minion) {
		return false
	}
	isCustom := func(backend string) bool { return !slices.Contains(stockBackends, backend) }
	return !slices.ContainsFunc(s.Master.Config().Options.List("fileserver_backend"), isCustom)
}

// Answer is the master's answer, or a cached one that is packed already.
type Answer struct {
	Value  salt.Value
	Packed message.Packed
}

// Ask is Serve without the cache, for a question that may prove needless.
func (s *Server) Ask(ctx context.Context, minion string, load salt.Map) (salt.Value, error) {
	return s.calls.ask(ctx, minion, load)
}

// Serve answers from the cache if it can, and else from the master.
func (s *Server) Serve(ctx context.Context, minion string, load salt.Map) (Answer, error) {
	key := transferKey{minion, fileName{env: load.Get("saltenv").Text(), path: load.Get("path").Text()}}
	offset, hasOffset := load.Get("loc").Int()
	hasOptions := len(load.Without("cmd", "id", "saltenv", "path", "loc")) > 0
	isCacheable := load.Get("cmd").Text() == "_serve_file" && hasOffset && key.env != "" && !hasOptions
	if isCacheable {
		if packed := s.fromCache(ctx, key, offset); packed != nil {
			return Answer{Packed: packed}, nil
		}
	}
	value, err := s.calls.ask(ctx, minion, load)
	if isCacheable && len(value) >= largeFile {
		s.cache.noteLarge(key)
	}
	return Answer{Value: value}, err
}

// fromCache returns nil for whatever the master must answer itself. Each transfer starts with a new look at the
// file's hash and times, and then keeps to that content.
func (s *Server) fromCache(ctx context.Context, key transferKey, offset int64) message.Packed {
	packed := s.cache.resume(key, offset)
	if packed != nil || !s.cache.isWorthwhile(key) {
		return packed
	}
	looked := time.Now()
	answer, _ := s.calls.ask(ctx, key.minion, key.load("_file_hash_and_stat")) // the master's next answer says what is wrong
	stat := salt.ParseFileStat(answer)
	packed = s.cache.begin(key, stat.Version, offset, looked)
	if packed != nil || stat.Version == "" {
		return packed
	}
	if stat.Size > maxCached {
		s.cache.store(key.fileName, stat.Version, nil)
		return nil
	}
	s.awaitFill(ctx, key, stat)
	return s.cache.begin(key, stat.Version, offset, looked)
}

func (s *Server) awaitFill(ctx context.Context, key transferKey, stat salt.FileStat) {
	ctx, cancel := context.WithTimeout(ctx, fillWait)
	defer cancel()
	for s.cache.isWorthwhile(key) {
		filling := s.fill(key.fileName, stat)
		if filling == nil {
			return
		}
		select {
		case <-filling.Done():
		case <-ctx.Done():
		}
		if ctx.Err() != nil || errors.Is(filling.Err(), context.DeadlineExceeded) {
			return
		}
	}
}

// fill starts to read the file, and returns what to wait for. That is nil if the cache has this version. Only one
// file is read at a time, which bounds the memory.
func (s *Server) fill(name fileName, stat salt.FileStat) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cache.has(name, stat.Version) {
		return nil
	}
	if s.filling != nil {
		return s.filling
	}
	filling, done := context.WithTimeout(s.Tasks.Context(), fillWait)
	s.filling = filling
	s.Tasks.Go(func(ctx context.Context) {
		defer done()
		chunks, err := s.readFile(ctx, name, stat)
		s.Log.Debug("file read for the cache", "path", name.path, fault.Attr(err))
		s.cache.store(name, stat.Version, chunks)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.filling = nil
	})
	return filling
}

// readFile returns the whole file, if it has the hash.
func (s *Server) readFile(ctx context.Context, name fileName, stat salt.FileStat) (map[int64]message.Packed, error) {
	newHash := strongHashes[stat.HashType]
	if newHash == nil {
		return nil, errors.New("the master has no strong hash of it")
	}
	digest := newHash()
	chunks := map[int64]message.Packed{}
	for offset := int64(0); offset <= maxCached; {
		answer, err := s.calls.ask(ctx, master.NoMinion, name.load("_serve_file").With("loc", salt.Int(offset)))
		if err != nil {
			return nil, err
		}
		data, _ := answer.Get("data").Bytes()
		digest.Write(data)
		chunks[offset] = message.Pack(answer)
		offset += int64(len(data))
		if len(data) > 0 {
			continue
		}
		if hex.EncodeToString(digest.Sum(nil)) != stat.Hash {
			return nil, errors.New("it does not have its hash")
		}
		return chunks, nil
	}
	return nil, errors.New("it is too large")
}
