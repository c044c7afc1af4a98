package outbox

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt"
)

// setAside stops sending an entry, and keeps it for the operator.
func (o *Outbox) setAside(it item, e Entry, why error) error {
	e.Reason = why.Error()
	o.rewrite(it, e) // on a full disk, only the log has the reason
	if err := o.files.move(it.file(), SetAside); err != nil {
		o.postpone(it, postponeFor)
		return errors.Join(why, err)
	}
	o.mu.Lock()
	o.waiting--
	o.aside[it.number] = it.size
	o.mu.Unlock()
	o.changed.Fire()
	why = fault.WithHint(why, "mend the cause, and run `saltgate-shim outbox resend --all`")
	o.config.Tally.Note("outbox entry set aside", why, "number", it.number, "jid", e.JID)
	return nil
}

// reviewSetAside acts on what Resend and Delete have done to the files.
func (o *Outbox) reviewSetAside() error {
	o.mu.Lock()
	gone := maps.Clone(o.aside)
	o.mu.Unlock()
	if len(gone) == 0 {
		return nil
	}
	files, err := o.files.list()
	if err != nil {
		return err
	}
	for _, f := range files {
		delete(gone, f.number)
		if f.state == Resending {
			err = errors.Join(err, o.requeue(f))
		}
	}
	for number := range gone {
		o.forgetSetAside(number)
	}
	return err
}

func (o *Outbox) requeue(f file) error {
	e, err := o.files.read(f)
	if err != nil {
		return err
	}
	if err := o.files.move(f, Waiting); err != nil {
		return err
	}
	o.mu.Lock()
	o.used += e.cost() - o.aside[f.number]
	o.waiting++
	delete(o.aside, f.number)
	o.mu.Unlock()
	o.enqueue(item{number: f.number, size: e.cost(), lane: e.lane(), pinned: true})
	return nil
}

func (o *Outbox) forgetSetAside(number uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.used -= o.aside[number]
	delete(o.aside, number)
}

// Summary describes an entry, without its data.
type Summary struct {
	Number uint64    `json:"number"`
	State  State     `json:"state"`
	Stored time.Time `json:"stored,omitzero"`
	JID    string    `json:"jid,omitempty"`
	What   string    `json:"what,omitempty"` // a return's function, or an event's tag
	Bytes  int       `json:"bytes"`
	Reason string    `json:"reason,omitempty"` // why it was last set aside
	File   string    `json:"file"`
}

// List describes the entries of the outbox in dir, oldest first.
func List(dir string) ([]Summary, error) {
	d := directory(dir)
	files, err := d.list()
	if err != nil {
		return nil, err
	}
	var summaries []Summary
	for _, f := range files {
		e, err := d.read(f)
		if errors.Is(err, fs.ErrNotExist) { // a master has taken it meanwhile
			continue
		}
		if err != nil {
			e = Entry{Reason: err.Error()}
		}
		load, _ := salt.ParseMap(e.Load) // what cannot be read has no name
		summaries = append(summaries, Summary{
			Number: f.number, State: f.state, Stored: e.Stored, JID: e.JID, Bytes: len(e.Load), Reason: e.Reason, File: d.path(f),
			What: cmp.Or(load.Get("fun").Text(), load.Get("tag").Text(), load.Get("cmd").Text()),
		})
	}
	return summaries, nil
}

// CountWaiting returns how many entries the shim has yet to send from the outbox in dir.
func CountWaiting(dir string) (int, error) {
	files, err := directory(dir).list()
	waiting := 0
	for _, f := range files {
		if f.state == Waiting || f.state == Resending {
			waiting++
		}
	}
	return waiting, err
}

// Resend has the shim send the entries with these numbers again, or with none given, all that are set aside.
// It returns how many those are.
func Resend(dir string, numbers []uint64) (int, error) {
	d := directory(dir)
	return d.change(numbers, []State{SetAside}, func(f file) error { return d.move(f, Resending) })
}

// Delete removes the entries with these numbers, or with none given, all that are set aside or damaged.
// It returns how many those are.
func Delete(dir string, numbers []uint64) (int, error) {
	d := directory(dir)
	return d.change(numbers, []State{SetAside, Damaged}, func(f file) error { return os.Remove(d.path(f)) })
}

// change applies do to the chosen files. It changes nothing unless each of numbers is in one of states.
func (d directory) change(numbers []uint64, states []State, do func(file) error) (int, error) {
	files, err := d.list()
	if err != nil {
		return 0, err
	}
	files = slices.DeleteFunc(files, func(f file) bool {
		chosen := len(numbers) == 0 || slices.Contains(numbers, f.number)
		return !chosen || !slices.Contains(states, f.state)
	})
	for _, number := range numbers {
		if !slices.ContainsFunc(files, func(f file) bool { return f.number == number }) {
			return 0, fault.New("see `saltgate-shim outbox`", "no entry with the number %d is set aside", number)
		}
	}
	for done, f := range files {
		if err := do(f); err != nil {
			return done, err
		}
	}
	return len(files), nil
}
