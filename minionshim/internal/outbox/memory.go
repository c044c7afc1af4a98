package outbox

import (
	"maps"
	"slices"
)

// keepInMemory takes an entry that the disk has refused, or returns why if there is no room for that either.
func (o *Outbox) keepInMemory(it item, e Entry, why error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	held := e.cost()
	for other := range maps.Values(o.unstored) {
		held += other.cost()
	}
	if held > maxUnstored {
		return why
	}
	o.unstored[it.number] = e
	o.config.Tally.Note("outbox entry is kept in memory", why, "jid", e.JID)
	return nil
}

func (o *Outbox) inMemory(number uint64) (Entry, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	e, found := o.unstored[number]
	return e, found
}

func (o *Outbox) dropFromMemory(number uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.unstored, number)
}

// read returns a waiting entry, wherever it is.
func (o *Outbox) read(it item) (Entry, error) {
	if e, found := o.inMemory(it.number); found {
		return e, nil
	}
	return o.files.read(it.file())
}

// rewrite stores a changed entry. On a full disk the change is lost, and the entry goes on all the same, as that is what
// makes room.
func (o *Outbox) rewrite(it item, e Entry) {
	o.storing.Lock()
	defer o.storing.Unlock()
	if err := o.files.write(it.file(), e); err == nil {
		o.dropFromMemory(it.number)
	}
}

// storeFromMemory writes what is in memory to the disk, as far as that has room again.
func (o *Outbox) storeFromMemory() {
	o.storing.Lock()
	defer o.storing.Unlock()
	o.mu.Lock()
	unstored := maps.Clone(o.unstored)
	o.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(unstored)) {
		if err := o.files.write(file{number, Waiting}, unstored[number]); err != nil {
			return
		}
		o.dropFromMemory(number)
	}
}
