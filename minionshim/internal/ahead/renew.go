package ahead

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

const (
	// renewableFor is how long a chunk is kept that a look at its file can renew.
	renewableFor = 3 * horizon
	// lookTimeout bounds the minion's wait for a look. A bridge may have the chunks at hand while its master is behind.
	lookTimeout = 2 * maxAge
	// lookAgainAfter is how long a transfer does without a version once a look has failed.
	lookAgainAfter = time.Minute
)

// look is what a master has last said of the file that is being fetched. On a slow link a chunk is too old by the time
// that it is wanted. It is still the master's answer if the file has the same version as before the chunk was asked for.
type look struct {
	file    question
	master  master
	asked   time.Time
	wasLate bool   // it was too old by the time that it came
	version string // "" if the master gave none
}

func (l look) isOf(chunk question, to master) bool {
	return l.file == chunk.ofFile() && l.master.isSame(to)
}

// versionOf returns that of the chunk's file, or "" if it is not known.
func (l look) versionOf(chunk question, to master) string {
	if !l.isOf(chunk, to) {
		return ""
	}
	return l.version
}

// lookAhead learns the version of the chunk's file, unless that is known or has been asked. The caller holds mu.
func (r *Reader) lookAhead(to master, chunk question) {
	file := chunk.ofFile()
	hasLooked := r.look.isOf(chunk, to) && (r.look.version != "" || time.Since(r.look.asked) < lookAgainAfter)
	if hasLooked || r.fetches[file] != nil {
		return
	}
	request := uplink.Request{Kind: message.KindSalt, Body: file.load()}
	f := &fetch{master: to, life: renewableFor}
	r.start(f, request, []question{file}, func(reply []byte) {
		r.look = look{file, to, f.asked, time.Since(f.asked) > maxAge, salt.ParseFileStat(reply).Version}
	})
}

// isCurrent reports whether f's answer to q may be used now. If that is too old, it looks at the file again.
func (r *Reader) isCurrent(ctx context.Context, to master, q question, f *fetch) bool {
	if r.shared.isFresh(f.asked) {
		return true
	}
	if f.version == "" {
		return false
	}
	r.mu.Lock()
	last := r.look
	r.mu.Unlock()
	if !last.isOf(q, to) || !r.shared.isFresh(last.asked) {
		last = r.lookNow(ctx, to, q)
	}
	return last.version == f.version
}

func (r *Reader) lookNow(ctx context.Context, to master, chunk question) look {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	l := look{file: chunk.ofFile(), master: to, asked: time.Now()}
	reply, err := r.shared.client.Exchange(ctx, to.bridge, uplink.Request{Kind: message.KindSalt, Body: l.file.load(), Pinned: to.pinned})
	l.wasLate = time.Since(l.asked) > maxAge

	r.mu.Lock()
	defer r.mu.Unlock()
	// A late look renews only one chunk. If that goes on, it is quicker to ask for one at a time.
	isOfUse := !l.wasLate || !r.look.wasLate
	if err == nil && reply.Status == message.OK && isOfUse {
		l.version = salt.ParseFileStat(reply.Body).Version
	}
	r.setLook(l)
	return l
}

// setLook gives up the chunks of any other version. The caller holds mu.
func (r *Reader) setLook(l look) {
	r.look = l
	for q, f := range r.fetches {
		if f.version != "" && f.version != l.version {
			f.giveUp()
			delete(r.fetches, q)
		}
	}
}
