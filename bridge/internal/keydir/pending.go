package keydir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// reserveFor is how long an id stays with a key that has left salt-key's list. An operator who has just looked at that
// key must not accept another by the same name.
const reserveFor = time.Hour

// Answer takes salt-key's verdict on a request to the CA.
type Answer func(caapi.Answer) error

// ShowRequests shows the CA's pending requests to salt-key, and reports where that has moved them. Only the files count,
// as the event of a move can be forged. Each id shows one key, and never another in its place.
func (d *Dir) ShowRequests(requests []caapi.Request, answer Answer) (decided bool, err error) {
	pki := d.config.Master().PKIDir
	byID := map[string][]caapi.Request{}
	for _, r := range requests {
		id := r.Name.ID
		if time.Now().Before(r.Expires) && identity.CheckID(id) == nil && d.config.Roster.Minion(id).State != record.Active {
			byID[id] = append(byID[id], r)
		}
	}
	listed, _ := os.ReadDir(filepath.Join(pki, listedDir)) // there is none before the first request
	for _, entry := range listed {
		l := lists{pki, entry.Name()}
		finger, rivals := l.finger(listedDir), byID[l.id]
		delete(byID, l.id)
		at := slices.IndexFunc(rivals, func(r caapi.Request) bool { return r.Finger == finger })
		if at < 0 {
			l.unlist(finger, d.config.Roster.Minion(l.id).State == record.Active)
			continue
		}
		answered, err := d.followRequest(l, rivals[at], answer)
		decided = decided || answered
		if err != nil {
			return decided, err
		}
	}
	for id, rivals := range byID {
		if at := slices.IndexFunc(rivals, func(r caapi.Request) bool { return !r.Rejected }); at >= 0 {
			err = errors.Join(err, lists{pki, id}.list(rivals[at]))
		}
	}
	return decided, err
}

func (d *Dir) followRequest(l lists, r caapi.Request, answer Answer) (decided bool, err error) {
	if l.isUnlisted() { // its host has asked again
		return false, l.list(r)
	}
	verdict := l.verdict(r)
	if verdict == "" {
		return false, nil
	}
	err = answer(caapi.Answer{ID: l.id, Finger: r.Finger, Verdict: verdict})
	if err != nil && !errors.Is(err, caapi.ErrRefused) {
		return false, err
	}
	if err != nil {
		d.config.Tally.Note("salt-key's decision not taken", err, "minion", l.id)
	}
	if verdict != caapi.Reject || err != nil {
		_ = masterfs.Remove(l.path(listedDir)) // or it is reported again
	}
	return true, nil
}

// list leaves alone an id that the master knows by another key, or has decided on.
func (l lists) list(r caapi.Request) error {
	if l.has(acceptedList) || l.has(rejectedList) || l.has(pendingList) && !l.holds(pendingList, r.Finger) {
		return nil
	}
	key := []byte(r.SaltKey) // as a master stores it, since the fingerprint of Salt 3008 covers every byte
	if err := masterfs.MkdirAll(filepath.Join(l.pki, listedDir), 0o700); err != nil {
		return err
	}
	if err := l.place(pendingList, key, masterfs.Rename); err != nil {
		return err
	}
	return masterfs.WriteFile(l.path(listedDir), key, 0o600)
}

// unlistedMark ends the copy of a key whose request is over, while its id is reserved.
const unlistedMark = "\nunlisted\n"

func (l lists) isUnlisted() bool {
	text, _ := masterfs.ReadFile(l.path(listedDir))
	return bytes.HasSuffix(text, []byte(unlistedMark))
}

// unlist takes away a key whose request is over. A failure leaves it in sight, where it admits nobody.
func (l lists) unlist(finger string, isEnrolled bool) {
	l.drop(pendingList, finger)
	l.drop(rejectedList, finger)
	switch {
	case l.holds(acceptedList, finger): // it was accepted just as it expired, which stands when the host asks again
	case isEnrolled, l.isUnlisted() && l.isOlder(listedDir, time.Now().Add(-reserveFor)):
		_ = masterfs.Remove(l.path(listedDir))
	case !l.isUnlisted():
		key, _ := masterfs.ReadFile(l.path(listedDir))
		_ = masterfs.WriteFile(l.path(listedDir), append(key, unlistedMark...), 0o600)
	}
}

// verdict returns what salt-key has done and the CA does not know. It looks in the order in which a file moves.
func (l lists) verdict(r caapi.Request) caapi.Verdict {
	switch {
	case l.holds(pendingList, r.Finger):
		if r.Rejected && !l.has(rejectedList) {
			_ = masterfs.Rename(l.path(pendingList), l.path(rejectedList)) // tried again in a second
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
