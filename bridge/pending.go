package bridge

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/caapi"
	"github.com/saltgate/saltgate/internal/identity"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/saltconf"
	"github.com/saltgate/saltgate/internal/statedir"
)

// The master's lists of keys, and the bridge's copy of each that it has put there.
const (
	acceptedList = "minions"
	pendingList  = "minions_pre"
	rejectedList = "minions_rejected"
	deniedList   = "minions_denied"
	listedDir    = ownDir + "/listed"
)

// listRequests shows the CA's pending requests to salt-key, and reports where it
// has moved them. Only the files count: the event of a move can be forged.
func (b *bridge) listRequests(ctx context.Context) {
	var requests []caapi.Request
	var fetched time.Time
	var nudged <-chan struct{}
	for b.health.changed.Until(ctx, func() bool { return b.health.state().up }) == nil && ctx.Err() == nil {
		stale := time.Since(fetched) > choresEvery
		select {
		case <-nudged:
			stale = true
		default:
		}
		var err error
		if stale {
			nudged, fetched = b.nudged.Next(), time.Time{}
			if requests, err = caapi.Requests.Call(ctx, b.Identity.Client(), caapi.None{}); err == nil {
				fetched = time.Now()
			}
		}
		if err == nil {
			var decided bool
			if decided, err = b.mirror(ctx, b.master.Config(), requests); decided {
				fetched = time.Time{}
			}
		}
		if b.note("pending requests wait", err); err != nil {
			retry.Sleep(ctx, 3*time.Second)
		}
		awaitChores(ctx, nudged, time.Second)
	}
}

// lists is one id's place in each of the master's lists.
type lists struct{ pki, id string }

func (l lists) path(list string) string { return filepath.Join(l.pki, list, l.id) }

func (l lists) has(list string) bool {
	_, err := os.Lstat(l.path(list))
	return err == nil
}

func (l lists) holds(list, finger string) bool {
	return finger != "" && fingerOf(l.path(list)) == finger
}

func (l lists) drop(list, finger string) {
	if l.holds(list, finger) {
		_ = os.Remove(l.path(list)) // or it stays in sight, and admits nobody
	}
}

func (b *bridge) mirror(ctx context.Context, conf *saltconf.Master, requests []caapi.Request) (decided bool, err error) {
	byID := map[string][]caapi.Request{}
	for _, r := range requests {
		if id := r.Name.ID; time.Now().Before(r.Expires) && identity.CheckID(id) == nil && b.roster.ActiveKey(b.minion(id)) == nil {
			byID[id] = append(byID[id], r)
		}
	}
	listed, _ := os.ReadDir(filepath.Join(conf.PKIDir, listedDir)) // none before the first request
	for _, entry := range listed {
		l := lists{conf.PKIDir, entry.Name()}
		finger, rivals := fingerOf(l.path(listedDir)), byID[l.id]
		at := slices.IndexFunc(rivals, func(r caapi.Request) bool { return r.Finger == finger })
		// One that was rejected makes way for another host that asks for the id.
		if at < 0 || rivals[at].Rejected && slices.ContainsFunc(rivals, undecided) {
			l.unlist(finger)
			continue
		}
		delete(byID, l.id)
		if verdict := l.verdict(rivals[at]); verdict != "" {
			_, failed := caapi.AnswerRequest.Call(ctx, b.Identity.Client(), caapi.Answer{ID: l.id, Finger: finger, Verdict: verdict})
			if failed != nil && !errors.Is(failed, caapi.ErrRefused) {
				return decided, failed
			}
			if b.note("salt-key's decision not taken", failed, "minion", l.id); verdict != caapi.Reject || failed != nil {
				_ = os.Remove(l.path(listedDir))
			}
			decided = true
		}
	}
	for id, rivals := range byID {
		if at := slices.IndexFunc(rivals, undecided); at >= 0 {
			err = errors.Join(err, lists{conf.PKIDir, id}.list(rivals[at]))
		}
	}
	return decided, err
}

func undecided(r caapi.Request) bool { return !r.Rejected }

// list leaves alone an id that the master knows by another key, or has decided on.
func (l lists) list(r caapi.Request) error {
	if l.has(acceptedList) || l.has(rejectedList) || l.has(pendingList) && !l.holds(pendingList, r.Finger) {
		return nil
	}
	key := []byte(r.SaltKey + "\n")
	if err := os.MkdirAll(filepath.Join(l.pki, listedDir), 0o700); err != nil {
		return err
	}
	if err := statedir.Write(l.path(pendingList), key, 0o644); err != nil {
		return err
	}
	return statedir.Write(l.path(listedDir), key, 0o600)
}

// unlist keeps the copy of a key that was accepted just as its request expired, so
// that the verdict stands when the host asks again.
func (l lists) unlist(finger string) {
	l.drop(pendingList, finger)
	l.drop(rejectedList, finger)
	if !l.holds(acceptedList, finger) {
		_ = os.Remove(l.path(listedDir))
	}
}

// verdict returns what salt-key has done and the CA does not know. It looks in the
// order in which a file moves.
func (l lists) verdict(r caapi.Request) caapi.Verdict {
	switch {
	case l.holds(pendingList, r.Finger):
		if r.Rejected && !l.has(rejectedList) {
			_ = os.Rename(l.path(pendingList), l.path(rejectedList)) // tried again in a second
		}
		return ""
	case l.holds(rejectedList, r.Finger):
		if r.Rejected {
			return ""
		}
		return caapi.Reject
	case l.holds(acceptedList, r.Finger):
		return caapi.Accept
	}
	return caapi.Drop
}
