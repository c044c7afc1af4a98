package admission

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
)

// Pending holds the requests that wait for a person.
type Pending struct {
	members   *members.Registry
	limit     int
	expiry    time.Duration
	places    store.Index[string, caapi.Request] // by record key
	lastPlace atomic.Uint64
}

// NewPending must be called before the store is loaded. It calls changed with the fleet of each request that changes.
func NewPending(registry *members.Registry, limit int, expiry time.Duration, changed func(fleet string)) *Pending {
	p := &Pending{members: registry, limit: limit, expiry: expiry}
	registry.Store.OnRecord(func(key string, data []byte) {
		if strings.HasPrefix(key, requestPrefix) {
			r := record.Unverified[caapi.Request](data)
			p.places.Set(key, r, !r.Expires.IsZero())
			changed(r.Name.Fleet)
		}
	})
	return p
}

// Requests lie in numbered places that are used again, so strangers can make the
// CA store no more than those, however long they try.
const requestPrefix = "ca.request."

var errPlaceTaken = errors.New("another request has the place")

func isLive(r caapi.Request) bool { return time.Now().Before(r.Expires) }

func acceptance(r caapi.Request) members.Admission {
	return members.Admission{Name: r.Name, Key: r.Key, Granted: time.Now(), Origin: record.Origin{By: record.Accepted, Finger: r.Finger}}
}

// hold stores a request unless it is there, and returns what to tell its maker.
func (p *Pending) hold(ctx context.Context, c *api.Call, r caapi.Request) error {
	isSameRequest := func(o caapi.Request) bool { return isLive(o) && o.Name == r.Name && o.Finger == r.Finger }
	for range 8 {
		place, err := p.placeFor(r, isSameRequest)
		if err != nil {
			return err
		}
		fresh := false
		held, err := store.Update(ctx, p.members.Store, place, func(o *caapi.Request) error {
			fresh = !isLive(*o) || isSameRequest(*o) && p.overtaken(*o)
			switch {
			case fresh:
				*o = r
				o.Asked, o.Expires = time.Now(), time.Now().Add(p.expiry)
			case !isSameRequest(*o):
				return errPlaceTaken
			case o.Key.Equal(r.Key) || o.Rejected:
				return store.ErrUnchanged
			default:
				o.Key = r.Key // the same minion, whose shim has a new directory
			}
			return nil
		})
		if err == nil && fresh {
			c.Audit.Action = "request"
			err = p.members.Audit.Write(ctx, c.Audit)
		}
		switch {
		case errors.Is(err, errPlaceTaken):
			continue
		case err != nil:
			return err
		case held.Rejected:
			return refusal.New("an admin can still run `saltgate ca accept`", "the request of %s was rejected", r.Name)
		}
		return errPending(r)
	}
	return errPlaceTaken
}

func errPending(r caapi.Request) error {
	const hint = "compare the fingerprint, and accept it with `salt-key -a` or `saltgate ca accept`; " +
		"if they do not list it, `saltgate ca audit` says why"
	return refusal.Postpone(hint, "the request of %s is pending", r.Name)
}

// feign answers a request that could never be accepted as hold would answer any other.
func (p *Pending) feign(r caapi.Request, why error) error {
	if _, err := p.placeFor(r, func(caapi.Request) bool { return false }); err != nil {
		return err
	}
	return refusal.Conceal(why, errPending(r))
}

// placeFor returns the place of the same request, or a free one. Callers start
// their search apart, so that they seldom meet.
func (p *Pending) placeFor(r caapi.Request, isSameRequest func(caapi.Request) bool) (string, error) {
	if p.limit == 0 {
		return "", refusal.New("use a token", "this CA takes no pending requests")
	}
	all := p.places.All()
	own, others := 0, 0
	for place, held := range all {
		switch {
		case isSameRequest(held):
			return place, nil
		case !isLive(held):
		case held.Name.Fleet == r.Name.Fleet:
			own++
		default:
			others++
		}
	}
	places := p.limit + others // so no fleet can take another's
	start := int(p.lastPlace.Add(1) % uint64(places))
	for i := range places {
		if place := requestPrefix + strconv.Itoa((start+i)%places); own < p.limit && !isLive(all[place]) {
			return place, nil
		}
	}
	// Or a stranger could fill the places, and see which of their earlier requests had been held.
	const hint = "accept or drop some, raise the CA's --max-pending, or use a token"
	return "", refusal.Conceal(refusal.New(hint, "%d requests of the fleet are pending already, which is the limit", p.limit), errPending(r))
}

// overtaken reports whether r's id has been enrolled since. If r's host asks again,
// that is a new request.
func (p *Pending) overtaken(r caapi.Request) bool {
	return p.members.Store.Roster.Member(r.Name).Enrolled.After(r.Asked)
}

// Waiting returns the requests that match, oldest first.
func (p *Pending) Waiting(match caapi.Selector) []caapi.Request {
	found := slices.DeleteFunc(p.places.Values(), func(r caapi.Request) bool {
		return !isLive(r) || !r.Name.Matches(match) || p.overtaken(r)
	})
	slices.SortFunc(found, func(a, b caapi.Request) int { return a.Asked.Compare(b.Asked) })
	return found
}

// EntryOf describes a request for an admin.
func EntryOf(r caapi.Request) caapi.Entry {
	e := caapi.Entry{Name: r.Name, State: caapi.Pending, Changed: r.Asked, Key: members.KeyHash(r.Key), Expires: r.Expires, From: r.From}
	e.Finger = r.Finger
	if r.Rejected {
		e.State = caapi.Rejected
	}
	return e
}

// List returns the requests of a bridge's fleet.
func (p *Pending) List(_ context.Context, c *api.Call, _ caapi.None) ([]caapi.Request, error) {
	return p.Waiting(caapi.Selector{Fleet: c.Caller.Fleet}), nil
}

// EraseFleet drops those of a deleted fleet.
func (p *Pending) EraseFleet(ctx context.Context, fleet string) (err error) {
	for _, r := range p.places.Values() {
		if r.Name.Fleet == fleet {
			r.Rejected = false
			err = errors.Join(err, p.closeRequest(ctx, r))
		}
	}
	return err
}

// Answer takes a verdict from a person, or from salt-key by way of a bridge.
func (p *Pending) Answer(ctx context.Context, c *api.Call, req caapi.Answer) (caapi.Entry, error) {
	found := slices.DeleteFunc(p.Waiting(caapi.Selector{Fleet: req.Fleet, ID: req.ID}), func(r caapi.Request) bool {
		return req.ID == "" || req.Finger != "" && !hasFinger(r, req.Finger)
	})
	if len(found) == 0 {
		return caapi.Entry{}, refusal.New("see `saltgate ca list`", "no such request for the id %.80q is waiting", req.ID)
	}
	r := found[0]
	if slices.ContainsFunc(found, func(o caapi.Request) bool { return o.Name != r.Name || o.Finger != r.Finger }) {
		return caapi.Entry{}, refusal.New(
			"pass --fingerprint, from `salt-call --local key.finger` on the host, or --fleet",
			"%d hosts ask for the id %.80q",
			len(found), req.ID,
		)
	}
	if req.Finger == "" && req.Verdict == caapi.Accept && p.hadRivalLately(r) {
		return caapi.Entry{}, refusal.New("pass --fingerprint, from `salt-call --local key.finger` on the host",
			"another key asked for the id %.80q until a moment ago", req.ID)
	}
	c.Audit.Action, c.Audit.Name, c.Audit.Detail = string(req.Verdict), r.Name, "minion's key "+r.Finger
	r.Rejected = req.Verdict == caapi.Reject
	entry := EntryOf(r)
	switch req.Verdict {
	case caapi.Accept:
		m, err := p.members.Admit(ctx, acceptance(r))
		if err != nil {
			return entry, err
		}
		entry = p.members.Entry(m)
	case caapi.Reject, caapi.Drop:
	default:
		return entry, refusal.New("check that the caller is Saltgate", "unknown verdict %.16q", req.Verdict)
	}
	return entry, p.closeRequest(ctx, r)
}

func hasFinger(r caapi.Request, finger string) bool {
	return strings.EqualFold(finger, r.Finger) || strings.EqualFold(finger, salt.WholeFinger([]byte(r.SaltKey)))
}

// hadRivalLately reports whether the key that an admin saw under r's id could have been another, which has since expired.
func (p *Pending) hadRivalLately(r caapi.Request) bool {
	return slices.ContainsFunc(p.places.Values(), func(o caapi.Request) bool {
		return o.Name == r.Name && o.Finger != r.Finger && time.Since(o.Expires) < time.Hour && !p.overtaken(o)
	})
}

// closeRequest marks a rejected request as such, and frees the place of any other.
func (p *Pending) closeRequest(ctx context.Context, r caapi.Request) (err error) {
	isSameRequest := func(o caapi.Request) bool { return o.Name == r.Name && o.Finger == r.Finger }
	for place, o := range p.places.All() {
		if !isSameRequest(o) {
			continue
		}
		_, failed := store.Update(ctx, p.members.Store, place, func(o *caapi.Request) error {
			if !isSameRequest(*o) {
				return store.ErrUnchanged
			}
			o.Rejected = r.Rejected
			if !r.Rejected {
				*o = caapi.Request{Name: identity.Name{Fleet: r.Name.Fleet}} // which fleet to notify
			}
			return nil
		})
		err = errors.Join(err, failed)
	}
	return err
}
