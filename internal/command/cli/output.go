package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/saltgate/saltgate/internal/base/doctor"
)

// Printable escapes whatever in text a terminal would obey or hide.
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && r != utf8.RuneError {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Next returns a command of this program as it can be pasted into a shell, with the
// name by which the program was started.
func Next(args ...string) string {
	words := append([]string{os.Args[0]}, args...)
	for i, word := range words {
		switch {
		case plainWord.MatchString(word), runtime.GOOS == "windows" && !strings.Contains(word, " "):
		case runtime.GOOS == "windows":
			words[i] = `"` + word + `"`
		default:
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return Printable(strings.Join(words, " "))
}

// Table prints rows in columns, with a dash for an empty cell.
func Table(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Printable(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// JSON prints v for a script. It escapes more than JSON asks for, as the reader
// may be a terminal after all.
func JSON[T any](w io.Writer, v T) error { return writeJSON(w, v, "  ") }

// JSONLine is JSON on one line.
func JSONLine[T any](w io.Writer, v T) error { return writeJSON(w, v, "") }

func writeJSON[T any](w io.Writer, v T, indent string) error {
	var plain, safe strings.Builder
	enc := json.NewEncoder(&plain)
	enc.SetIndent("", indent)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return err
	}
	for _, r := range plain.String() {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}

// List prints items as a JSON array, or as a table with a row for each.
func List[T any](w io.Writer, asJSON bool, items []T, heading []string, row func(T) []string) error {
	if asJSON {
		return JSON(w, append([]T{}, items...))
	}
	rows := [][]string{heading}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return Table(w, rows)
}

// Time writes t for a table, and nothing for the zero time.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// Report prints a doctor's report, and returns the error that sets the exit status.
func Report(w io.Writer, asJSON bool, r doctor.Report) error {
	if !asJSON {
		r.Print(w, Printable)
	} else if err := JSON(w, r); err != nil {
		return err
	}
	if r.Healthy {
		return nil
	}
	return Exit(r.Status())
}
