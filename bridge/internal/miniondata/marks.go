package miniondata

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// marksTopic holds what bridges say of a minion's facts.
const marksTopic message.Topic = "marks"

// Bank is a part of what a master caches of a minion.
type Bank string

// The banks.
const (
	Grains Bank = "grains"
	Pillar Bank = "pillar"
	Mine   Bank = "mine"
)

// marks is what has happened to a minion's data on some master, and so must on all.
type marks struct {
	Minion string `msgpack:"minion"`
	// Cleared has the newest version of the facts that an operator has cleared from each bank. What the minion says
	// later counts again, but not its daily repeat.
	Cleared          map[Bank]uint64   `msgpack:"cleared,omitempty"`
	ClearedFunctions map[string]uint64 `msgpack:"cleared_functions,omitempty"`
	// Refreshes counts how often the minion has been given a new pillar. A master targets by the pillar that it last
	// rendered, so each renders again.
	Refreshes uint64 `msgpack:"refreshes,omitempty"`
}

// clearedOf returns which of grains and pillar are cleared, for facts of that version.
func (m marks) clearedOf(version uint64) []Bank {
	return slices.DeleteFunc([]Bank{Grains, Pillar}, func(bank Bank) bool { return m.Cleared[bank] < version })
}

// mineOf returns the part of the mine that is not cleared.
func (m marks) mineOf(said message.Facts) (salt.Map, error) {
	mine, err := salt.ParseMap(salt.Value(said.Load).Get("data"))
	return slices.DeleteFunc(mine, func(f salt.Field) bool {
		return cmp.Or(said.Changed[f.Key], said.Version) <= max(m.Cleared[Mine], m.ClearedFunctions[f.Key])
	}), err
}

func (c *Copy) marks(id string) (m marks, seq uint64, err error) {
	plain, seq, err := c.read(id, marksTopic)
	if plain != nil {
		m, err = pack.Decode[marks](plain)
	}
	if m.Minion != id {
		m = marks{Minion: id}
	}
	if m.Cleared == nil {
		m.Cleared = map[Bank]uint64{}
	}
	if m.ClearedFunctions == nil {
		m.ClearedFunctions = map[string]uint64{}
	}
	return m, seq, err
}

// mark changes a minion's marks, again if another bridge wrote first. It returns once this bridge has read them back.
func (c *Copy) mark(ctx context.Context, id string, change func(*marks)) error {
	for {
		m, seq, err := c.marks(id)
		if master.IsUntaken(err) {
			return err
		}
		change(&m) // marks that cannot be read are replaced
		err = c.write(ctx, id, marksTopic, pack.Encode(m), &seq)
		if err != nil && !errors.Is(err, bus.ErrConflict) && !errors.Is(err, bus.ErrUnsure) {
			return err
		}
		lag := c.changed.Until(ctx, func() bool { return c.entriesOf(id)[marksTopic].seq != seq })
		if err == nil || lag != nil {
			return err
		}
	}
}
