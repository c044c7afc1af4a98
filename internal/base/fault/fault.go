// Package fault gives an error the next step that a person should take.
package fault

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
)

type hinted struct {
	error
	hint string
}

func (h hinted) Unwrap() error { return h.error }

// WithHint attaches a next step to err. A nil err stays nil, and a hint that
// err already has wins, as it comes from nearer the cause.
func WithHint(err error, hint string) error {
	if err == nil || hint == "" || Hint(err) != "" {
		return err
	}
	return hinted{err, hint}
}

// New returns an error with a cause and a next step.
func New(hint, format string, args ...any) error {
	return WithHint(fmt.Errorf(format, args...), hint)
}

// Hint returns the next step that err carries, or "".
func Hint(err error) string {
	h, _ := errors.AsType[hinted](err)
	return h.hint
}

// Attr puts err, its cause and its next step in a log line.
func Attr(err error) slog.Attr {
	if err == nil {
		return slog.Attr{}
	}
	attrs := []slog.Attr{slog.String("error", err.Error())}
	if cause := CauseOf(err); cause != "" {
		attrs = append(attrs, slog.String("cause", string(cause)))
	}
	if hint := Hint(err); hint != "" {
		attrs = append(attrs, slog.String("hint", hint))
	}
	return slog.GroupAttrs("", attrs...)
}

// Time writes t for a message, the same on every host.
func Time(t time.Time) string { return t.UTC().Format(time.RFC3339) }
