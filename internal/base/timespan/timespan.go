// Package timespan reads lengths of time as people write them, in flags and in files. It keeps no state.
package timespan

import (
	"cmp"
	"regexp"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Day is the longest unit.
const Day = 24 * time.Hour

var (
	durationParts = regexp.MustCompile(`^(?:([0-9.]+)d)?(.*)$`)
	unitGap       = regexp.MustCompile(`([a-z]) +`) // as in 1h 30m
)

// Parse reads a time that is not negative. It may start with days, as in 7d or 1d12h.
func Parse(text string) (time.Duration, error) {
	const longest = 100 * 365 * Day
	invalid := fault.New("write a time like 90s, 15m, 12h, 7d or 1d12h", "%.40q is not a length of time", text)
	parts := durationParts.FindStringSubmatch(unitGap.ReplaceAllString(text, "$1"))
	if parts == nil || parts[0] == "" {
		return 0, invalid
	}
	daysAsHours, err := time.ParseDuration(cmp.Or(parts[1], "0") + "h")
	if err != nil || daysAsHours > longest/24 {
		return 0, invalid
	}
	rest, err := time.ParseDuration(cmp.Or(parts[2], "0"))
	if err != nil || rest < 0 || rest > longest-24*daysAsHours {
		return 0, invalid
	}
	return 24*daysAsHours + rest, nil
}

// Skew says how far a clock is off, like "1m30s ahead".
func Skew(ahead time.Duration) string {
	if ahead < 0 {
		return ahead.Abs().Round(time.Second).String() + " behind"
	}
	return ahead.Round(time.Second).String() + " ahead"
}

// Plain returns the zero time in place of an absurd one that somebody else has given, as JSON cannot write every year.
func Plain(t time.Time) time.Time {
	if t.Year() < 1 || t.Year() > 9000 {
		return time.Time{}
	}
	return t
}

// Past is Plain for a time that cannot lie ahead.
func Past(t time.Time) time.Time {
	if now := time.Now(); t.After(now) {
		return now
	}
	return Plain(t)
}
