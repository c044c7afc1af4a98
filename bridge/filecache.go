package bridge

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// A smaller file costs the master no more than the question whether it has changed.
	largeFile    = 128 << 10
	maxCached    = 128 << 20 // one file
	maxFileCache = 256 << 20
	keptFiles    = 1024
	keepFileFor  = 10 * time.Minute
	// transferGap is how long a minion may pause, and still be in the same transfer.
	transferGap = 15 * time.Second
	shunFileFor = time.Minute
	// fillWait is how long transfers wait for a file to be read, before they go to the master.
	fillWait = 10 * time.Second
)

var strongHashes = map[string]func() hash.Hash{"sha224": sha256.New224, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

// fileCache holds the large files that several minions fetch. Each transfer starts
// with a new look at the file's hash and times, and then keeps to that content.
type fileCache struct {
	mu        sync.Mutex
	filling   context.Context // ends with the one file being read, or its fillWait
	reading   bool            // one at a time, which bounds the memory
	files     map[fileName]*file
	transfers map[transferKey]transfer
}

type fileName struct{ env, path string }

type file struct {
	first   string // the minion that showed it to be large
	used    time.Time
	shunned time.Time
	version string
	chunks  map[int64]chunk // by offset; never changed
	size    int
}

// chunk is the master's answer for one offset.
type chunk struct {
	reply message.Packed
	next  int64
}

type transferKey struct {
	minion string
	fileName
}

type transfer struct {
	version string
	next    int64
	at      time.Time
}

// serveFile answers a _serve_file from the cache if it can, and else from the master.
func (b *bridge) serveFile(ctx context.Context, id string, load salt.Map) message.Reply {
	c, key := &b.files, transferKey{id, fileName{load.Get("saltenv").Text(), load.Get("path").Text()}}
	offset, plain := load.Get("loc").Int()
	if plain = plain && key.env != "" && len(load.Without("cmd", "id", "saltenv", "path", "loc")) == 0; plain {
		if reply := b.fromCache(ctx, key, offset); reply != nil {
			return message.Reply{Status: message.OK, Packed: reply}
		}
	}
	v, err := b.shareCall(ctx, id, load)
	if plain && len(v) >= largeFile {
		c.noteLarge(key)
	}
	return replyOf(v, err, master.Queries)
}

// fromCache returns nil for whatever the master must answer itself.
func (b *bridge) fromCache(ctx context.Context, key transferKey, offset int64) message.Packed {
	c := &b.files
	if reply := c.resume(key, offset); reply != nil || !c.worthwhile(key) {
		return reply
	}
	v, _ := b.shareCall(ctx, key.minion, key.load("_file_hash_and_stat")) // the master's next answer says what is wrong
	version, sum, size := versionOf(v)
	if reply := c.begin(key, version, offset); reply != nil || version == "" {
		return reply
	}
	if size > maxCached {
		c.store(key.fileName, version, nil)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, fillWait)
	defer cancel()
	for c.worthwhile(key) {
		filling := b.fill(key.fileName, version, sum)
		if filling == nil {
			break
		}
		select {
		case <-filling.Done():
		case <-ctx.Done():
		}
		if ctx.Err() != nil || errors.Is(filling.Err(), context.DeadlineExceeded) {
			break
		}
	}
	return c.begin(key, version, offset)
}

// fill starts to read the file, unless some file is being read, and returns what to wait
// for. That is nil if the cache has this version.
func (b *bridge) fill(name fileName, version string, sum salt.Map) context.Context {
	c := &b.files
	c.mu.Lock()
	defer c.mu.Unlock()
	if f := c.files[name]; f != nil && f.chunks != nil && f.version == version {
		return nil
	}
	if !c.reading {
		filling, done := context.WithTimeout(b.life, fillWait)
		c.filling, c.reading = filling, true
		b.workers.Go(func() {
			defer done()
			chunks, err := b.readFile(name, sum)
			b.Log.Debug("file read for the cache", "path", name.path, fault.Attr(err))
			c.store(name, version, chunks)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.reading = false
		})
	}
	return c.filling
}

func (n fileName) load(cmd string) salt.Map {
	return salt.Map{{Key: "path", Value: salt.Str(n.path)}, {Key: "saltenv", Value: salt.Str(n.env)}, {Key: "cmd", Value: salt.Str(cmd)}}
}

// versionOf reads the answer to _file_hash_and_stat. The master keeps a hash for as
// long as the mtime is the same, so the rest of the stat counts too.
func versionOf(answer salt.Value) (version string, sum salt.Map, size int64) {
	const sizeAt, atime = 6, 7
	parts := slices.Collect(answer.Items())
	if len(parts) != 2 {
		return "", nil, 0
	}
	sum, _ = salt.ParseMap(parts[0])
	version = string(sum.Get("hsum"))
	for i, field := range slices.Collect(parts[1].Items()) {
		if i == sizeAt {
			size, _ = field.Int()
		}
		if i != atime {
			version += string(field)
		}
	}
	return version, sum, size
}

// readFile returns the whole file, if it has the hash.
func (b *bridge) readFile(name fileName, sum salt.Map) (map[int64]chunk, error) {
	newHash := strongHashes[sum.Get("hash_type").Text()]
	if newHash == nil {
		return nil, errors.New("the master has no strong hash of it")
	}
	digest, chunks := newHash(), map[int64]chunk{}
	for offset := int64(0); offset <= maxCached; offset = chunks[offset].next {
		v, err := b.shareCall(b.life, master.NoMinion, name.load("_serve_file").With("loc", salt.Int(offset)))
		if err != nil {
			return nil, err
		}
		reply, _ := salt.ParseMap(v)
		data, _ := reply.Get("data").Bytes()
		digest.Write(data)
		if chunks[offset] = (chunk{message.Pack(v), offset + int64(len(data))}); len(data) > 0 {
			continue
		}
		if hex.EncodeToString(digest.Sum(nil)) != sum.Get("hsum").Text() {
			return nil, errors.New("it does not have its hash")
		}
		return chunks, nil
	}
	return nil, errors.New("it is too large")
}

func (c *fileCache) noteLarge(key transferKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		c.files, c.transfers = map[fileName]*file{}, map[transferKey]transfer{}
	}
	if c.files[key.fileName] == nil && len(c.files) < keptFiles {
		c.files[key.fileName] = &file{first: key.minion, used: time.Now()}
	}
}

// worthwhile reports whether the file is large, and more than one minion wants it.
func (c *fileCache) worthwhile(key transferKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.files[key.fileName]
	return f != nil && (f.first != key.minion || f.chunks != nil) && time.Since(f.shunned) > shunFileFor
}

// resume returns the next chunk of a transfer that is under way. Anything else ends it.
func (c *fileCache) resume(key transferKey, offset int64) message.Packed {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.transfers[key]
	if delete(c.transfers, key); offset == 0 || t.next != offset || time.Since(t.at) > transferGap {
		return nil
	}
	return c.serve(key, t.version, offset)
}

func (c *fileCache) begin(key transferKey, version string, offset int64) message.Packed {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serve(key, version, offset)
}

func (c *fileCache) serve(key transferKey, version string, offset int64) message.Packed {
	f := c.files[key.fileName]
	if f == nil || f.version != version {
		return nil
	}
	chunk := f.chunks[offset]
	if f.used = time.Now(); chunk.next > offset && len(c.transfers) < maxExchanges {
		c.transfers[key] = transfer{version, chunk.next, f.used}
	}
	return chunk.reply
}

// store keeps a file, or with no chunks leaves it to the master for a while.
func (c *fileCache) store(name fileName, version string, chunks map[int64]chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := &file{used: time.Now(), version: version, chunks: chunks}
	if c.files[name] = f; chunks == nil {
		f.shunned = f.used
	}
	for _, chunk := range chunks {
		f.size += len(chunk.reply)
	}
	held := 0
	for _, name := range slices.SortedFunc(maps.Keys(c.files), func(a, b fileName) int { return c.files[b].used.Compare(c.files[a].used) }) {
		if held += c.files[name].size; held > maxFileCache {
			delete(c.files, name)
		}
	}
}

func (c *fileCache) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.files, func(_ fileName, f *file) bool { return time.Since(f.used) > keepFileFor })
	maps.DeleteFunc(c.transfers, func(_ transferKey, t transfer) bool { return time.Since(t.at) > transferGap })
}
