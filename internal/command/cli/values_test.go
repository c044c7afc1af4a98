package cli

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

func TestDurationsMayBeInDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "10h": 10 * time.Hour, "7d": 7 * day, "0.5d": day / 2,
		"1d12h": 36 * time.Hour, "1d 1h 30m": day + 90*time.Minute,
	} {
		var d duration
		if err := d.Set(text); err != nil || time.Duration(d) != want {
			t.Errorf("%q gave %s, %v", text, &d, err)
		}
	}
	for _, text := range []string{"", "60", "d", "-1s", "-1d", "1h2d", "1d-1h", "1d12", "1 2h", "1w", "200000d"} {
		var d duration
		if d.Set(text) == nil {
			t.Errorf("%q gave %s", text, &d)
		}
	}
}

func TestOtherPeoplesTextCannotBreakAList(t *testing.T) {
	list := func(asJSON bool, items ...string) string {
		var out strings.Builder
		err := List(&out, asJSON, items, []string{"ID", "SEEN"}, func(id string) []string { return []string{id, Time(time.Time{})} })
		if err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	want := "ID                SEEN\nmüller            -\n" + `a\tb\n\u202e\xff` + "  -\n"
	if got := list(false, "müller", "a\tb\n\u202e\xff"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if got := list(true); got != "[]\n" {
		t.Errorf("no items gave %q", got)
	}
}

// FuzzSettings reads its input as a settings file, a duration, and text to print.
func FuzzSettings(f *testing.F) {
	f.Add("dir: &d a\nurl: [a, *d]\nplain_http: on\nttl: 7d\nuses: 3\ntoken:\n")
	f.Add("1.5d")
	f.Add("\x1b[2J\u202e\xff")
	f.Fuzz(func(t *testing.T, text string) {
		show, _, err := demo().Find([]string{"show"})
		if err != nil || show.ParseFlags([]string{"--dir", "flag"}) != nil {
			t.Fatal("the command is broken")
		}
		_ = apply(show, []byte(text))
		if flags := show.Flags(); flags.Lookup("dir").Value.String() != "flag" || flags.Changed("force") {
			t.Error("the file set what it may not")
		}
		var d, again duration
		if d.Set(text) == nil && (d < 0 || again.Set(d.String()) != nil || again != d) {
			t.Errorf("%s came back as %s", &d, &again)
		}
		if out := Printable(text); !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("printed %q", out)
		}
	})
}
