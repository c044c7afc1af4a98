// Package refusal marks the errors with which the CA says no, apart from those with which it fails. It keeps no state.
package refusal

import (
	"errors"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/record"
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

type concealed struct {
	error
	truth error
}

func (c concealed) Unwrap() error { return c.error }

// Conceal tells the caller only what told says, which must come from Postpone. The audit log gets the truth.
func Conceal(truth, told error) error { return concealed{told, truth} }

// Concealed returns the truth that Conceal was given, or nil.
func Concealed(err error) error {
	c, _ := errors.AsType[concealed](err)
	return c.truth
}

type removed struct{ error }

func (r removed) Unwrap() error { return r.error }

// OfMember is Of for the reason why a certificate of m's is refused. It notes whether a rule may admit the caller anew.
func OfMember(m record.Member, expires time.Time, err error) error {
	isForgotten := m.State == "" && time.Now().After(expires)
	if m.Exit == record.Removed || isForgotten {
		return final{removed{err}}
	}
	return Of(err)
}

// IsRemoved reports whether err refuses a member that was removed as gone.
func IsRemoved(err error) bool {
	_, is := errors.AsType[removed](err)
	return is
}
