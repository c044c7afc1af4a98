package gateway

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// maxSessions bounds one minion's connections to one gateway.
const maxSessions = 4

// fleet is all that a gateway has of one fleet, and all that its sessions can
// reach. A session's lock is taken before mu, never after.
type fleet struct {
	name    string
	writers *writers
	line    []*session // that wait for a writer; the writers' lock guards it
	fetches chan struct{}

	answers  answers
	requests rateMeter
	asked    atomic.Uint64             // as in its adverts
	needed   atomic.Pointer[time.Time] // when a shim last needed its jobs
	dropped  bus.Stored                // the last job for which there was no memory; its reader's own
	lastRead time.Time                 // when its shims last had all its jobs; the sweep's own

	mu       sync.RWMutex
	sessions map[target.Key][]*session
	capitals map[target.Key][]*session // those whose id has any, by the key of its lower case
	mandated []*session
	joined   []*session // all, roughly as they lie in memory, which makes a job to all cheaper
	manifest latest
	bridges  latest
	adverts  map[string]heard
	log      jobLog
}

// latest is a frame of which a shim needs only the newest.
type latest struct {
	frame  []byte
	number uint64
}

// progress is how much of its fleet's state a session has been sent. To change it
// takes the fleet's lock, or its read lock and the session's.
type progress struct {
	manifest, bridges, job uint64
	// allJobs means that no job waits for this session, so it need not scan the log.
	allJobs bool
}

type heard struct {
	bridge wire.Bridge
	at     time.Time
}

func newFleet(name string, writers *writers, jobMemory *share.Pool) *fleet {
	return &fleet{
		name:     name,
		writers:  writers,
		sessions: map[target.Key][]*session{},
		capitals: map[target.Key][]*session{},
		adverts:  map[string]heard{},
		log:      jobLog{memory: jobMemory},
		fetches:  make(chan struct{}, maxFetches),
		lastRead: time.Now(),
	}
}

var errNoRoom = errors.New("the fleet has no room for another connection")

// add registers a session that is not running yet. The fleet may have room sessions here, and one more for a shim that
// connects anew.
func (f *fleet) add(s *session, cursor []byte, room int) error {
	// Clones are refused in the end, never evicted: they would evict each other.
	others := 0
	existing := f.of(s.name.ID)
	for _, old := range existing {
		if old.info.Instance != s.info.Instance {
			others++
		} else if len(existing) >= maxSessions {
			old.dismiss(fault.New("", "the shim has connected anew"))
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if others >= maxSessions || len(f.sessions[s.listed]) >= 2*maxSessions {
		return fault.New("if this host is a clone, enrol it under an id of its own", "%s has %d connections here already", s.name, len(existing))
	}
	if isBack := len(existing) > others; len(f.joined) >= room && !isBack {
		return errNoRoom
	}
	s.sent.job = f.log.after(cursor)
	f.sessions[s.listed] = append(f.sessions[s.listed], s)
	if lower := target.KeyOf(strings.ToLower(s.name.ID)); lower != s.listed {
		f.capitals[lower] = append(f.capitals[lower], s)
	}
	s.place, f.joined = len(f.joined), append(f.joined, s)
	if s.hasMandate {
		f.mandated = append(f.mandated, s)
	}
	return nil
}

func (f *fleet) remove(s *session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	last := len(f.joined) - 1
	f.joined[s.place], f.joined[last].place = f.joined[last], s.place
	f.joined = slices.Delete(f.joined, last, last+1)
	if s.hasMandate {
		f.mandated = slices.DeleteFunc(f.mandated, func(o *session) bool { return o == s })
	}
	unlist(f.sessions, s.listed, s)
	unlist(f.capitals, target.KeyOf(strings.ToLower(s.name.ID)), s)
}

func unlist(index map[target.Key][]*session, key target.Key, s *session) {
	index[key] = slices.DeleteFunc(index[key], func(o *session) bool { return o == s })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

func (f *fleet) size() int {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return len(f.joined)
}

func (f *fleet) of(id string) []*session {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(f.sessions[target.KeyOf(id)]), func(s *session) bool { return s.name.ID != id })
}

func (f *fleet) all() []*session { return f.matching(target.Hint{}) }

func (f *fleet) dismissAll(why error) {
	for _, s := range f.all() {
		s.dismiss(why)
	}
}

func (f *fleet) matching(hint target.Hint) []*session {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.matchingLocked(hint)
}

func (f *fleet) matchingLocked(hint target.Hint) (found []*session) {
	if lower, ok := hint.Literal(); ok {
		found = slices.Concat(f.sessions[lower], f.capitals[lower], f.mandated)
	} else if hint.List {
		for key := range hint.Keys() {
			found = append(found, f.sessions[key]...)
		}
		found = append(found, f.mandated...) // to be woken twice does no harm
	} else {
		found = slices.Clone(f.joined)
	}
	return slices.DeleteFunc(found, func(s *session) bool { return !s.wants(hint) })
}

func (f *fleet) set(l *latest, frame wire.Frame) {
	encoded := frame.Encode()
	f.mu.Lock()
	changed := !bytes.Equal(l.frame, encoded)
	if changed {
		*l = latest{encoded, l.number + 1}
	}
	f.mu.Unlock()
	if changed {
		f.writers.wake(f.all()...)
	}
}

func (f *fleet) setManifest(signed []byte) { f.set(&f.manifest, wire.Frame{Manifest: signed}) }

// due adds to batch what s has not been sent. The caller holds s.mu.
func (f *fleet) due(s *session, batch []byte) []byte {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if s.sent.manifest != f.manifest.number {
		s.sent.manifest, batch = f.manifest.number, append(batch, f.manifest.frame...)
	}
	if s.sent.bridges != f.bridges.number {
		s.sent.bridges, batch = f.bridges.number, append(batch, f.bridges.frame...)
	}
	if !s.claim.holds {
		return batch
	}
	return f.log.appendDue(s, batch)
}

func (g *gateway) takeBridge(name string, advert bus.BridgeAdvert, err error) {
	if err != nil {
		if g.health.roster.Load() {
			g.tally.Note("bridge advert refused", fault.WithHint(err, "stop the bridges that were revoked"), "fleet", name)
		}
		return
	}
	f, b := g.fleet(name), advert.Bridge
	b.Boot, b.Region = short(b.Boot), short(b.Region)
	f.mu.Lock()
	if !advert.Gone {
		f.adverts[b.ID] = heard{b, time.Now()}
	} else if f.adverts[b.ID].bridge.Boot == b.Boot {
		delete(f.adverts, b.ID)
	}
	f.mu.Unlock()
	f.publishBridges(g.roster.Roster)
}

// publishBridges tells the shims which bridges are live, if that has changed.
func (f *fleet) publishBridges(members *roster.Roster) {
	manifest := members.Manifest(f.name).Value
	var live []wire.Bridge
	f.mu.Lock()
	maps.DeleteFunc(f.adverts, func(id string, h heard) bool {
		return time.Since(h.at) > bus.AdvertLife || members.ActiveKey(identity.NewName(identity.Bridge, f.name, id)) == nil
	})
	for _, b := range manifest.Bridges {
		if h, ok := f.adverts[b.ID]; ok {
			live = append(live, h.bridge)
		}
	}
	f.mu.Unlock()
	f.set(&f.bridges, wire.Frame{Bridges: &wire.Bridges{Live: live}})
}
