package roster

import (
	"reflect"
	"slices"
	"time"
	"unique"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// entry holds a member in a quarter of its size, as most of a Member's fields are empty for nearly all. A roster keeps
// pointers to them, as up to half of a map's places are empty. An entry never changes.
type entry struct {
	version           uint64
	key               seal.PublicKey
	changed, enrolled time.Time
	common            unique.Handle[common]
	whole             *record.Member // if the rest does not say it all
}

// common is what many members have alike.
type common struct {
	state     record.State
	token     string
	origin    record.Origin
	ephemeral time.Duration
}

func newEntry(version uint64, m record.Member) *entry {
	e := &entry{version: version, key: m.Key, changed: m.Changed, enrolled: m.Enrolled}
	e.common = unique.Make(common{m.State, m.Token, m.Origin, m.Ephemeral})
	if !reflect.DeepEqual(e.member(m.Name), m) {
		e.whole = new(m)
	}
	return e
}

func cloneEntry(name identity.Name, e *entry) (identity.Name, *entry) {
	copied := *e
	copied.key = slices.Clone(e.key)
	return name, &copied
}

// member returns the zero Member for no entry.
func (e *entry) member(name identity.Name) (m record.Member) {
	switch {
	case e == nil:
		return m
	case e.whole != nil:
		return *e.whole
	}
	c := e.common.Value()
	m.Name, m.Key, m.Changed, m.Enrolled = name, e.key, e.changed, e.enrolled
	m.State, m.Token, m.Origin, m.Ephemeral = c.state, c.token, c.origin, c.ephemeral
	return m
}

// interned returns a name that shares its role and its fleet with all others. A lookup then compares them at no cost.
func interned(name identity.Name) identity.Name {
	name.Role, name.Fleet = unique.Make(name.Role).Value(), unique.Make(name.Fleet).Value()
	return name
}
