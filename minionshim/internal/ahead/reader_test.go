package ahead

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

const roundTrip = 300 * time.Millisecond

// rig is a far master, the way to it, and a minion's file client, in a synctest bubble.
type rig struct {
	t        *testing.T
	shared   *Shared
	reader   *Reader
	bridge   wire.Bridge
	isBehind bool // the master answers no guess

	mu        sync.Mutex
	files     map[string]string
	calls     int
	chunks    int // of those calls
	hasNoStat bool
	cached    string        // what the bridge serves in the file's place
	perLook   time.Duration // for which the master keeps each waiting
	perAnswer time.Duration // for which each chunk takes the link
	free      time.Time     // when the link has carried what it has
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, files: map[string]string{}, bridge: wire.Bridge{ID: "a", Shortcuts: true}}
	tasks := task.NewGroup(t.Context())
	t.Cleanup(tasks.Stop)
	r.shared = NewShared(r, tasks)
	r.reader = r.shared.NewReader()
	for i := range 40 {
		r.files[fmt.Sprint("app/", i)] = "old"
	}
	return r
}

func (r *rig) Choose(context.Context) (wire.Bridge, bool, error) { return r.bridge, true, nil }
func (r *rig) Accept(wire.Bridge) bool                           { return true }
func (r *rig) RoundTrip() time.Duration                          { return roundTrip }

func (r *rig) answer(load salt.Value) salt.Value {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls++
	content := r.files[load.Get("path").Text()]
	switch load.Get("cmd").Text() {
	case fileList:
		return pack.Encode(slices.Sorted(maps.Keys(r.files)))
	case fileStat:
		if r.hasNoStat {
			return salt.List(salt.Str(""), salt.Nil())
		}
		return salt.List(salt.Map{{Key: "hsum", Value: salt.Str(content[:1])}}.Pack(), salt.Nil())
	case serveFile:
		r.chunks++
		content = cmp.Or(r.cached, content)
		offset, _ := load.Get("loc").Int()
		rest := content[min(int(offset), len(content)):]
		return salt.Map{{Key: "data", Value: salt.Str(rest[:min(len(rest), chunkUnit)])}}.Pack()
	}
	return salt.Str(content) // which stands for its hash
}

// carry returns once an answer has come. Chunks share the link in pieces, so those that are asked for together come together.
func (r *rig) carry(ctx context.Context, request uplink.Request) {
	const pieces = 8
	r.mu.Lock()
	perPiece, perLook := r.perAnswer/pieces, r.perLook
	r.mu.Unlock()
	switch salt.Value(request.Body).Get("cmd").Text() {
	case fileStat:
		retry.Sleep(ctx, perLook)
	case serveFile:
		for i := 0; i < pieces && ctx.Err() == nil; i++ {
			r.mu.Lock()
			r.free = time.Now().Add(max(time.Until(r.free), 0) + perPiece)
			wait := time.Until(r.free)
			r.mu.Unlock()
			retry.Sleep(ctx, wait)
		}
	}
	retry.Sleep(ctx, roundTrip)
}

func (r *rig) Exchange(ctx context.Context, _ wire.Bridge, request uplink.Request) (message.Reply, error) {
	reply, err := r.serve(request)
	r.carry(ctx, request)
	return reply, cmp.Or(err, ctx.Err())
}

func (r *rig) serve(request uplink.Request) (message.Reply, error) {
	if request.Kind == message.KindSalt {
		return message.Reply{Status: message.OK, Body: r.answer(request.Body)}, nil
	}
	if r.isBehind {
		r.answer(nil)
		return message.Reply{Status: message.OK}, nil
	}
	loads, err := pack.Decode[[][]byte](request.Body)
	var answers []message.FileAnswer
	for _, load := range loads {
		answers = append(answers, message.FileAnswer{Load: load, Answer: r.answer(load)})
	}
	return message.Reply{Status: message.OK, Body: pack.Encode(answers)}, err
}

func (r *rig) ask(cmd, path string, more ...salt.Field) salt.Value {
	load := append(salt.Map{{Key: "path", Value: salt.Str(path)}, {Key: "cmd", Value: salt.Str(cmd)}}, more...)
	reply, err := r.reader.Ask(r.t.Context(), r, load, func() (message.Reply, error) {
		return r.Exchange(r.t.Context(), r.bridge, uplink.Request{Kind: message.KindSalt, Body: load.Pack()})
	})
	if err != nil {
		r.t.Fatal(err)
	}
	return reply.Body
}

func (r *rig) change(path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[path] = "new"
}

// run asks for every file's hash, in no order, and returns the round trips and the master's calls that this took.
func (r *rig) run(pause time.Duration) (trips, calls int) {
	r.reader, r.calls = r.shared.NewReader(), 0
	began := time.Now()
	r.ask(fileList, "")
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(r.files)) {
		if got := r.ask(fileHash, fmt.Sprint("app/", i)).Text(); got != "old" {
			r.t.Errorf("file %d has the hash %q", i, got)
		}
		time.Sleep(pause)
	}
	synctest.Wait()
	return int((time.Since(began) - 40*pause) / roundTrip), r.calls
}

func TestARunOfManyFilesTakesFewRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for _, want := range []int{3, 1} {
			if trips, calls := r.run(0); trips != want || calls != 41 {
				t.Errorf("it took %d round trips and %d calls, and not %d and 41", trips, calls, want)
			}
		}
		r.bridge.Shortcuts = false
		if trips, calls := r.run(0); trips != 41 || calls != 41 {
			t.Errorf("with no shortcuts it took %d round trips and %d calls", trips, calls)
		}
	})
}

func TestGuessesThatAreNotUsedStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, calls := newRig(t).run(2 * maxAge); calls > 41+maxCredit {
			t.Errorf("a slow run took %d calls", calls)
		}
		r := newRig(t)
		r.isBehind = true
		if _, calls := r.run(0); calls > 41+20 {
			t.Errorf("a master that is behind got %d requests", calls)
		}
	})
}

func TestNoAnswerOutlivesItsBounds(t *testing.T) {
	for name, pass := range map[string]func(*rig){
		"":                   func(*rig) {},
		"a job comes":        func(r *rig) { r.shared.Outdate() },
		"time passes":        func(*rig) { time.Sleep(maxAge - roundTrip + time.Millisecond) },
		"another connection": func(r *rig) { r.reader = r.shared.NewReader() },
		"another master":     func(r *rig) { r.bridge.ID = "b" },
		"the bridge is new":  func(r *rig) { r.bridge.Boot = "2" },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.ask(fileList, "")
				r.ask(fileHash, "app/0")
				r.ask(fileHash, "app/1")
				r.change("app/2")
				pass(r)
				if got := r.ask(fileHash, "app/2").Text(); (got == "old") != (name == "") {
					t.Errorf("the answer is %s", got)
				}
			})
		})
	}
}

func TestALargeFileComesWholeInFewRoundTrips(t *testing.T) {
	for _, size := range []int{40 * chunkUnit, 40*chunkUnit + 1} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			var content strings.Builder
			for i := 0; content.Len() < size; i++ {
				fmt.Fprint(&content, i)
			}
			r.files["large"] = content.String()[:size]
			began := time.Now()
			var got []byte
			for data := []byte{0}; len(data) > 0; got = append(got, data...) {
				data, _ = r.ask(serveFile, "large", salt.Field{Key: "loc", Value: salt.Int(int64(len(got)))}).Get("data").Bytes()
			}
			if trips := time.Since(began) / roundTrip; !bytes.Equal(got, []byte(r.files["large"])) || trips > 10 {
				t.Errorf("%d of %d bytes came, in %d round trips", len(got), size, trips)
			}
		})
	}
}

func (r *rig) askChunk(i int) string {
	return r.ask(serveFile, "large", salt.Field{Key: "loc", Value: salt.Int(int64(i * chunkUnit))}).Get("data").Text()
}

func (r *rig) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func TestASlowLinkIsKeptFull(t *testing.T) {
	const chunks, slowFrom = 100, 20
	for _, perChunk := range []time.Duration{300 * time.Millisecond, 700 * time.Millisecond, 1500 * time.Millisecond, 3 * time.Second, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.files["large"] = strings.Repeat("x", chunks*chunkUnit)
			var began time.Time
			for i := range chunks {
				if i == slowFrom {
					began = time.Now()
					r.set(func() { r.perAnswer = perChunk })
				}
				r.askChunk(i)
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			full := (chunks - slowFrom) * perChunk
			// Those under way as it slowed are lost. So are up to two more, by the order in which they got the link.
			once := (maxFetches + 2) * perChunk
			if took := time.Since(began); r.chunks > chunks+2*maxFetches || took > full+once {
				t.Errorf("at %s a chunk, %d of them took %s, and the link needs %s", perChunk, r.chunks, took, full)
			}
		})
	}
}

func TestWithNoVersionASlowLinkCarriesEachChunkOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.files["large"], r.perAnswer, r.hasNoStat = strings.Repeat("x", 30*chunkUnit), time.Second, true
		for i := range 30 {
			r.askChunk(i)
		}
		synctest.Wait()
		if r.chunks != 31 || r.calls != 32 {
			t.Errorf("it took %d chunks in %d calls", r.chunks, r.calls)
		}
	})
}

func TestNoChunkOfAChangedFileOutlivesItsBounds(t *testing.T) {
	for name, pass := range map[string]func(*rig){
		"":               func(*rig) {},
		"a job comes":    func(r *rig) { r.shared.Outdate() },
		"time passes":    func(*rig) { time.Sleep(maxAge) },
		"another master": func(r *rig) { r.bridge.ID = "b" },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.files["large"], r.perAnswer = strings.Repeat("o", 40*chunkUnit), 700*time.Millisecond
				for i := range 20 {
					r.askChunk(i)
				}
				synctest.Wait()
				r.set(func() { r.files["large"] = strings.Repeat("n", 40*chunkUnit) })
				changed := time.Now()
				pass(r)
				for i := 20; i < 40; i++ {
					mayBeOld := name == "" && time.Since(changed) <= maxAge
					if got := r.askChunk(i); got[0] != 'n' && !mayBeOld {
						t.Errorf("chunk %d is old, %s after the change", i, time.Since(changed))
					}
				}
			})
		})
	}
}

func TestAMasterThatIsBehindDoesNotHoldUpWhatItsBridgeHas(t *testing.T) {
	for _, perLook := range []time.Duration{3 * time.Second, 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			const chunks = 100
			r := newRig(t)
			r.files["large"], r.perAnswer, r.perLook = strings.Repeat("x", chunks*chunkUnit), 700*time.Millisecond, perLook
			began := time.Now()
			for i := range chunks {
				r.askChunk(i)
			}
			if took, stock := time.Since(began), chunks*(roundTrip+r.perAnswer); took > stock*5/4 {
				t.Errorf("with looks of %s it took %s, and Salt alone would take %s", perLook, took, stock)
			}
		})
	}
}

func TestANewTransferGetsNoChunkOfAnEarlierOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.files["large"], r.cached = strings.Repeat("n", 20*chunkUnit), strings.Repeat("o", 20*chunkUnit)
		for i := range 4 {
			r.askChunk(i)
		}
		synctest.Wait()
		r.set(func() { r.cached = "" })
		r.shared.Outdate()
		for i := range 20 {
			if got := r.askChunk(i); got[0] != 'n' {
				t.Errorf("chunk %d is old", i)
			}
		}
	})
}
