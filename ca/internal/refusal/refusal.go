// Package refusal marks the errors with which the CA says no, apart from those with which it fails. It keeps no state.
package refusal

import (
	"errors"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// final is an answer that trying again will not change.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// New returns a refusal, with the next step for the caller.
func New(hint, format string, args ...any) error { return Of(fault.New(hint, format, args...)) }

// Of makes err a refusal, unless it is nil.
func Of(err error) error {
	if err == nil {
		return nil
	}
	return final{err}
}

// Is reports whether err is a refusal.
func Is(err error) bool {
	_, is := errors.AsType[final](err)
	return is
}

type postponed struct{ error }

func (p postponed) Unwrap() error { return p.error }

// Postpone returns an answer that may change with time, though nothing is wrong.
func Postpone(hint, format string, args ...any) error {
	return postponed{fault.New(hint, format, args...)}
}

// IsPostponed reports whether err came from Postpone.
func IsPostponed(err error) bool {
	_, is := errors.AsType[postponed](err)
	return is
}
