package ca

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
)

// Requests lie in numbered places that are used again, so strangers can make the
// CA store no more than those, however long they try.
const requestPrefix = "ca.request."

const maxMaxPending = 10_000

var errPlaceTaken = errors.New("another request has the place")

func live(r caapi.Request) bool { return time.Now().Before(r.Expires) }

func (s *server) joinByMinionKey(ctx context.Context, c *call, req caapi.JoinRequest, key seal.PublicKey) (none record.Member, err error) {
	proof, name := req.Minion, identity.NewName(identity.Minion, req.Minion.Fleet, req.Minion.ID)
	if err := name.Check(); err != nil {
		return none, refused(err)
	}
	c.audit.Name = name
	binding, err := s.binding(req.Nonce, key)
	if err != nil {
		return none, err
	}
	own, err := proof.Verify(binding)
	if err != nil {
		return none, refuse("check the key in the minion's pki_dir", "the signature of the minion's key is %w", err)
	}
	text := salt.PublicPEM(own)
	r := caapi.Request{Name: name, Key: key, SaltKey: string(text), Finger: salt.Finger(text), From: c.audit.From}
	c.audit.By = "minion's key " + r.Finger
	stored, err := get[record.Member](ctx, s.store, record.MemberKey(name))
	switch m := stored.Value; {
	case err != nil:
		return none, err
	case m.State == record.Active && m.Key.Equal(key) && m.Origin.Finger == r.Finger && !m.Lapsed():
		return s.prolong(ctx, m, proof.Trial) // it has been accepted, or the reply was lost
	case s.store.roster.Manifest(name.Fleet).Version == 0:
		return none, refuse("check --fleet", "there is no fleet %q", name.Fleet)
	case proof.Trial != 0 || proof.DryRun:
		return s.adopt(ctx, r, m, proof)
	}
	if err := cmp.Or(s.checkPrefix(name, ""), acceptance(r).apply(&stored.Value)); err != nil && !errors.Is(err, errUnchanged) {
		return none, err
	}
	return none, s.hold(ctx, c, r)
}

func acceptance(r caapi.Request) admission {
	return admission{name: r.Name, key: r.Key, granted: time.Now(), origin: record.Origin{By: record.Accepted, Finger: r.Finger}}
}

// hold stores a request unless it is there, and returns what to tell its maker.
func (s *server) hold(ctx context.Context, c *call, r caapi.Request) error {
	if s.MaxPending == 0 {
		return refuse("use a token", "this CA takes no pending requests")
	}
	twin := func(o caapi.Request) bool { return live(o) && o.Name == r.Name && o.Finger == r.Finger }
	for range 8 {
		place, err := s.placeFor(twin)
		if err != nil {
			return err
		}
		fresh := false
		held, err := update(ctx, s.store, place, func(o *caapi.Request) error {
			switch fresh = !live(*o) || twin(*o) && s.overtaken(*o); {
			case fresh:
				*o = r
				o.Asked, o.Expires = time.Now(), time.Now().Add(s.PendingExpiry)
			case !twin(*o):
				return errPlaceTaken
			case o.Key.Equal(r.Key) || o.Rejected:
				return errUnchanged
			default:
				o.Key = r.Key // the same minion, whose shim has a new directory
			}
			return nil
		})
		if err == nil && fresh {
			c.audit.Action = "request"
			err = s.audit(ctx, c.audit)
		}
		switch {
		case errors.Is(err, errPlaceTaken):
			continue
		case err != nil:
			return err
		case held.Rejected:
			return refuse("an admin can still run `saltgate ca accept`", "the request of %s was rejected", r.Name)
		}
		return postpone("compare the fingerprint, and accept it with `salt-key -a` or `saltgate ca accept`", "the request of %s is pending", r.Name)
	}
	return errPlaceTaken
}

// placeFor returns the place of the request's twin, or a free one. Callers start
// their search apart, so that they seldom meet.
func (s *server) placeFor(twin func(caapi.Request) bool) (string, error) {
	all := s.asking.copy()
	for place, r := range all {
		if twin(r) {
			return place, nil
		}
	}
	start := int(s.lastPlace.Add(1) % uint64(s.MaxPending))
	for i := range s.MaxPending {
		if place := requestPrefix + strconv.Itoa((start+i)%s.MaxPending); !live(all[place]) {
			return place, nil
		}
	}
	return "", refuse("accept or drop some, raise the CA's --max-pending, or use a token", "%d requests are pending already, which is the limit", s.MaxPending)
}

// overtaken reports whether r's id has been enrolled since. If r's host asks again,
// that is a new request.
func (s *server) overtaken(r caapi.Request) bool {
	return s.store.roster.Member(r.Name).Enrolled.After(r.Asked)
}

// waiting returns the requests that match, oldest first.
func (s *server) waiting(match caapi.Selector) []caapi.Request {
	found := slices.DeleteFunc(s.asking.values(), func(r caapi.Request) bool {
		return !live(r) || !r.Name.Matches(match) || s.overtaken(r)
	})
	slices.SortFunc(found, func(a, b caapi.Request) int { return a.Asked.Compare(b.Asked) })
	return found
}

func requestEntry(r caapi.Request) caapi.Entry {
	e := caapi.Entry{Name: r.Name, State: caapi.Pending, Changed: r.Asked, Key: keyHash(r.Key), Expires: r.Expires, From: r.From}
	if e.Finger = r.Finger; r.Rejected {
		e.State = caapi.Rejected
	}
	return e
}

func (s *server) requests(_ context.Context, c *call, _ caapi.None) ([]caapi.Request, error) {
	return s.waiting(caapi.Selector{Fleet: c.caller.Fleet}), nil
}

// answer takes a verdict from an admin, or from salt-key by way of a bridge.
func (s *server) answer(ctx context.Context, c *call, req caapi.Answer) (caapi.Entry, error) {
	if c.caller.Role == identity.Bridge {
		req.Fleet = c.caller.Fleet
	}
	found := slices.DeleteFunc(s.waiting(caapi.Selector{Fleet: req.Fleet, ID: req.ID}), func(r caapi.Request) bool {
		return req.ID == "" || req.Finger != "" && !hasFinger(r, req.Finger)
	})
	if len(found) == 0 {
		return caapi.Entry{}, refuse("see `saltgate ca list`", "no such request for the id %.80q is waiting", req.ID)
	}
	r := found[0]
	if slices.ContainsFunc(found, func(o caapi.Request) bool { return o.Name != r.Name || o.Finger != r.Finger }) {
		return caapi.Entry{}, refuse("pass --fingerprint, from `salt-call --local key.finger` on the host, or --fleet", "%d hosts ask for the id %.80q", len(found), req.ID)
	}
	if req.Finger == "" && req.Verdict == caapi.Accept && s.hadRivalLately(r) {
		return caapi.Entry{}, refuse("pass --fingerprint, from `salt-call --local key.finger` on the host",
			"another key asked for the id %.80q until a moment ago", req.ID)
	}
	c.audit.Action, c.audit.Name, c.audit.Detail = string(req.Verdict), r.Name, "minion's key "+r.Finger
	r.Rejected = req.Verdict == caapi.Reject
	entry := requestEntry(r)
	switch req.Verdict {
	case caapi.Accept:
		m, err := s.admit(ctx, acceptance(r))
		if err != nil {
			return entry, err
		}
		entry = s.entry(m)
	case caapi.Reject, caapi.Drop:
	default:
		return entry, refuse("check that the caller is Saltgate", "unknown verdict %.16q", req.Verdict)
	}
	return entry, s.closeRequest(ctx, r)
}

func hasFinger(r caapi.Request, finger string) bool {
	return strings.EqualFold(finger, r.Finger) || strings.EqualFold(finger, salt.WholeFinger([]byte(r.SaltKey)))
}

// hadRivalLately reports whether the key that an admin saw under r's id could have been another, which has since expired.
func (s *server) hadRivalLately(r caapi.Request) bool {
	return slices.ContainsFunc(s.asking.values(), func(o caapi.Request) bool {
		return o.Name == r.Name && o.Finger != r.Finger && time.Since(o.Expires) < time.Hour && !s.overtaken(o)
	})
}

// closeRequest marks a rejected request as such, and frees the place of any other.
func (s *server) closeRequest(ctx context.Context, r caapi.Request) (err error) {
	twin := func(o caapi.Request) bool { return o.Name == r.Name && o.Finger == r.Finger }
	for place, o := range s.asking.copy() {
		if !twin(o) {
			continue
		}
		_, failed := update(ctx, s.store, place, func(o *caapi.Request) error {
			if !twin(*o) {
				return errUnchanged
			}
			if o.Rejected = r.Rejected; !r.Rejected {
				*o = caapi.Request{Name: r.Name} // which fleet to nudge
			}
			return nil
		})
		err = errors.Join(err, failed)
	}
	return err
}
