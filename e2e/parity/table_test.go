package parity

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

const (
	page  = "../../docs/compatibility.md"
	begin = "<!-- Written by `SALTGATE_SALT=3008,3006,3007 SALTGATE_E2E_LONG=1 go test ./e2e/parity -timeout 30m -update`. -->\n"
	end   = "<!-- End of what the run writes. -->\n"
)

var (
	update   = flag.Bool("update", false, "write the tables of docs/compatibility.md")
	versions = regexp.MustCompile(`(?m)^Run with .*$`)
)

// checkTables is for a run in which every case has passed.
func checkTables(t *testing.T, w *world) {
	before, rest, _ := strings.Cut(read(page), begin)
	old, after, found := strings.Cut(rest, end)
	switch now := tables(w); {
	case !found:
		t.Errorf("%s lacks the lines %q and %q", page, begin, end)
	case *update:
		w.Check(os.WriteFile(page, []byte(before+begin+now+end+after), 0o600))
	case versions.ReplaceAllString(old, "") != versions.ReplaceAllString(now, ""):
		t.Errorf("%s is out of date; run again with -update, to get:\n%s", page, now)
	}
}

func tables(w *world) string {
	var same, different, minions []string
	count := 0
	for _, a := range areas() {
		var names []string
		for _, c := range a.checks {
			if c.differs == nil {
				names = append(names, c.name)
			} else {
				different = append(different, fmt.Sprintf("| %s | %s | %s |", c.name, c.differs.directly, c.differs.through))
			}
		}
		count += len(names)
		if names != nil {
			same = append(same, fmt.Sprintf("| %s | %s |", a.name, strings.Join(names, "; ")))
		}
	}
	for _, m := range w.Minions {
		minions = append(minions, number(m.Salt.Version))
	}
	return fmt.Sprintf(`
Run with masters of %s, and minions of %s.

| Area | The same in both (%d cases) |
|---|---|
%s

| Different (%d cases) | Directly | Through Saltgate, and why |
|---|---|---|
%s

`, number(w.Masters[0].Salt.Version), strings.Join(minions, ", "), count, lines(same...), len(different), lines(different...))
}

// number leaves out a release's name.
func number(version string) string { return strings.Fields(version)[0] }
