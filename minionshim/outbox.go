package minionshim

import (
	"path/filepath"

	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// OutboxEntry describes a return or an event that no master has taken.
type OutboxEntry = outbox.Summary

// ListOutbox describes the outbox of the shim in dir, running or not.
func ListOutbox(dir string) ([]OutboxEntry, error) {
	if _, err := state.Read(dir); err != nil {
		return nil, err
	}
	return outbox.List(filepath.Join(dir, state.OutboxDir))
}

// ResendSetAside has the shim in dir send these entries again, or all that it has set aside. It returns their count.
func ResendSetAside(dir string, numbers []uint64) (int, error) {
	if _, err := state.Read(dir); err != nil {
		return 0, err
	}
	return outbox.Resend(filepath.Join(dir, state.OutboxDir), numbers)
}

// DeleteSetAside deletes these entries, or all that the shim in dir has set aside. It returns their count.
func DeleteSetAside(dir string, numbers []uint64) (int, error) {
	if _, err := state.Read(dir); err != nil {
		return 0, err
	}
	return outbox.Delete(filepath.Join(dir, state.OutboxDir), numbers)
}
