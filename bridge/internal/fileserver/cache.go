package fileserver

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	maxCacheSize = 256 << 20
	maxFiles     = 1024
	maxTransfers = 8192
	keepFileFor  = 10 * time.Minute
	// transferGap is how long a minion may pause, and still be in the same transfer.
	transferGap = 15 * time.Second
	// retryFileAfter is how long a file that could not be cached is left to the master.
	retryFileAfter = time.Minute
)

// cache holds the large files that several minions fetch, and where each minion is in them.
type cache struct {
	mu        sync.Mutex
	files     map[fileName]*file
	transfers map[transferKey]transfer
}

func newCache() *cache {
	return &cache{files: map[fileName]*file{}, transfers: map[transferKey]transfer{}}
}

type fileName struct{ env, path string }

func (n fileName) load(cmd string) salt.Map {
	return salt.Map{{Key: "path", Value: salt.Str(n.path)}, {Key: "saltenv", Value: salt.Str(n.env)}, {Key: "cmd", Value: salt.Str(cmd)}}
}

type file struct {
	firstMinion string // that showed it to be large
	used        time.Time
	failed      time.Time
	version     string
	chunks      map[int64]message.Packed // the master's answers, by offset; never changed
	size        int
}

type transferKey struct {
	minion string
	fileName
}

// transfer is one minion's fetch of a file, from its request for the first chunk on. A shim that reads ahead asks for the
// others in any order.
type transfer struct {
	began   time.Time
	version string // "" until the file has been looked at since
	at      time.Time
}

func (c *cache) noteLarge(key transferKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files[key.fileName] == nil && len(c.files) < maxFiles {
		c.files[key.fileName] = &file{firstMinion: key.minion, used: time.Now()}
	}
}

// isWorthwhile reports whether the file is large, and more than one minion wants it.
func (c *cache) isWorthwhile(key transferKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.files[key.fileName]
	if f == nil || time.Since(f.failed) <= retryFileAfter {
		return false
	}
	return f.firstMinion != key.minion || f.chunks != nil
}

func (c *cache) has(name fileName, version string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.files[name]
	return f != nil && f.chunks != nil && f.version == version
}

// resume returns a chunk of a transfer that is under way. The first chunk starts a new one.
func (c *cache) resume(key transferKey, offset int64) message.Packed {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, found := c.transfers[key]
	isNew := offset == 0 || time.Since(t.at) > transferGap
	if isNew {
		t = transfer{began: time.Now()}
	}
	t.at = time.Now()
	if found || c.files[key.fileName] != nil && len(c.transfers) < maxTransfers {
		c.transfers[key] = t
	}
	return c.serve(key.fileName, t.version, offset)
}

// begin returns a chunk of the version that the file had when it was looked at. The transfer keeps to that version.
func (c *cache) begin(key transferKey, version string, offset int64, looked time.Time) message.Packed {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t, found := c.transfers[key]; found && !looked.Before(t.began) {
		t.version = version
		c.transfers[key] = t
	}
	return c.serve(key.fileName, version, offset)
}

func (c *cache) serve(name fileName, version string, offset int64) message.Packed {
	f := c.files[name]
	if f == nil || f.version != version || f.chunks == nil {
		return nil
	}
	f.used = time.Now()
	return f.chunks[offset]
}

// store keeps a file, or with no chunks leaves it to the master for a while.
func (c *cache) store(name fileName, version string, chunks map[int64]message.Packed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := &file{used: time.Now(), version: version, chunks: chunks}
	if chunks == nil {
		f.failed = f.used
	}
	for _, chunk := range chunks {
		f.size += len(chunk)
	}
	c.files[name] = f
	c.evict()
}

// evict drops the files that were used longest ago, until the rest fit.
func (c *cache) evict() {
	latestFirst := func(a, b fileName) int { return c.files[b].used.Compare(c.files[a].used) }
	held := 0
	for _, name := range slices.SortedFunc(maps.Keys(c.files), latestFirst) {
		held += c.files[name].size
		if held > maxCacheSize {
			delete(c.files, name)
		}
	}
}

func (c *cache) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.files, func(_ fileName, f *file) bool { return time.Since(f.used) > keepFileFor })
	maps.DeleteFunc(c.transfers, func(_ transferKey, t transfer) bool { return time.Since(t.at) > transferGap })
}
