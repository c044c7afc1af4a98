// Package route decides which master a request goes to.
//
// Masters are never quite alike, so all that a job asks for goes to the master that published it. Requests carry no jid.
// A Caller works out the job from the process that holds the connection, and a Route keeps that job to one master.
//
// The shim tells the Router of each job and each return, and makes a Caller for each local connection. All of it is
// safe for concurrent use.
package route

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	// moveAfter outlasts the restart of a bridge. A job that has read nothing then goes to another master.
	moveAfter = 15 * time.Second
	// failAfter outlasts the restart of a master, and is within the minute for which a minion waits.
	failAfter = 45 * time.Second
)

// ErrMasterGone ends a run that has read from a master, since another may have other files or pillar.
var ErrMasterGone = errors.New("the master that this run began on is gone")

// Masters is what the shim knows of the fleet's bridges.
type Masters interface {
	// Find returns the live bridge with id, or the zero Bridge.
	Find(id string) wire.Bridge
	// Pick returns the best ready bridge for work that belongs to no master.
	Pick() (wire.Bridge, bool)
	// DownFor is how long the bridge has been seen not to be up.
	DownFor(id string) time.Duration
	// Spread reports whether the fleet's masters share their files and pillar.
	Spread() bool
	// Changed is closed when any of this may next change.
	Changed() <-chan struct{}
}

// run is what a job, or a process that is no job, has had of the masters.
type run struct {
	mu        sync.Mutex
	bridge    string // "" until it has one
	published bool   // by that bridge's master
	hasRead   bool
}

// Route is the way of one request.
type Route struct {
	masters Masters
	run     *run
	reads   bool        // its answer depends on the master's files or pillar, or on what only that master holds
	mayMove bool        // also after the run has read
	only    wire.Bridge // the process of a bridge that has the start of an upload
	done    func(wire.Bridge)
}

// Anywhere returns the route of a request that belongs to no master.
func Anywhere(masters Masters) Route { return Route{masters: masters, run: &run{}} }

// Choose waits for the bridge to ask. Pinned says that no other would do as well.
func (r Route) Choose(ctx context.Context) (bridge wire.Bridge, pinned bool, err error) {
	for ctx.Err() == nil {
		changed := r.masters.Changed()
		bridge, pinned, err = r.chooseNow()
		if bridge.ID != "" || err != nil {
			return bridge, pinned, err
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	return wire.Bridge{}, false, context.Cause(ctx)
}

// chooseNow returns the zero Bridge if the request has to wait.
func (r Route) chooseNow() (bridge wire.Bridge, pinned bool, err error) {
	if r.only.ID != "" {
		bridge, err = r.continueUpload()
		return bridge, true, err
	}
	r.run.mu.Lock()
	defer r.run.mu.Unlock()
	mustStay := r.run.hasRead && !r.mayMove
	if r.run.published || r.run.hasRead {
		own, down := r.masters.Find(r.run.bridge), r.masters.DownFor(r.run.bridge)
		switch {
		case own.Ready, own.Up && (mustStay || r.run.published):
			return own, true, nil
		case mustStay && down > failAfter:
			return wire.Bridge{}, true, ErrMasterGone
		case mustStay, r.run.published && down <= moveAfter:
			return wire.Bridge{}, true, nil
		}
	}
	bridge, _ = r.masters.Pick()
	return bridge, false, nil
}

func (r Route) continueUpload() (wire.Bridge, error) {
	now := r.masters.Find(r.only.ID)
	switch {
	case now.Up && now.Boot == r.only.Boot:
		return now, nil
	case now.Up, r.masters.DownFor(r.only.ID) > failAfter: // a new process may have a new master
		return wire.Bridge{}, ErrMasterGone
	}
	return wire.Bridge{}, nil
}

// Accept takes an answer of bridge. It reports false if the run has meanwhile read from another, and must ask that.
func (r Route) Accept(bridge wire.Bridge) bool {
	r.run.mu.Lock()
	defer r.run.mu.Unlock()
	moved := r.run.bridge != bridge.ID
	if r.reads && moved && r.run.hasRead && !r.mayMove {
		return false
	}
	if r.reads {
		r.run.bridge, r.run.hasRead = bridge.ID, true
		r.run.published = r.run.published && !moved
	}
	if r.done != nil {
		r.done(bridge)
	}
	return true
}
