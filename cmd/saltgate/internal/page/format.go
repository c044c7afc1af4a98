package page

import (
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/command/cli"
)

var formats = template.FuncMap{
	"text":   text,
	"prose":  prose,
	"lines":  lines,
	"number": number,
	"when":   when,
	"stamp":  cli.Time,
	"link":   link,
	"bars":   barsOf,
	"class":  func(state string) string { return strings.ReplaceAll(state, " ", "-") },
}

// text is needed as HTML's escaping leaves characters that hide text or turn it round.
func text(s string) string { return cli.Printable(fmt.Sprintf("%.600s", s)) }

func lines(s string) string {
	var clean []string
	for line := range strings.Lines(s) {
		clean = append(clean, cli.Printable(strings.TrimRight(line, "\r\n")))
	}
	return strings.Join(clean, "\n")
}

// piece is a part of a sentence.
type piece struct {
	Text   string
	IsCode bool
}

// prose sets apart the commands that a message has in backquotes.
func prose(s string) (pieces []piece) {
	for i, part := range strings.Split(text(s), "`") {
		pieces = append(pieces, piece{part, i%2 == 1})
	}
	return pieces
}

func number(n int) string {
	text := strconv.Itoa(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return number(int(d/day)) + " days"
}

func when(t time.Time) string {
	switch d := time.Until(t); {
	case t.IsZero():
		return ""
	case d > 0:
		return "in " + span(d)
	default:
		return span(-d) + " ago"
	}
}
