package networks

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const (
	manual    = "../../docs/networks.md"
	heading   = "| Program | Version | Mode | Scenario | Jobs | Lost | Twice | Reconnects |\n|---|---|---|---|---|---|---|---|\n"
	scenarios = 4
)

var update = flag.Bool("update", false, "write the table of a full run into docs/networks.md")

// table collects a row for each file and scenario.
type table struct {
	mu   sync.Mutex
	rows [scenarios]map[config]string
}

func (t *table) add(b *balancer, scenario int, what string, o outcome) {
	row := fmt.Sprintf(
		"| %s | %s | %s | %s | %d | %d | %d | %d |\n",
		b.program, b.version(b.lab), b.mode(), what, o.jobs, o.lost, o.twice, o.reconnects,
	)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows[scenario] == nil {
		t.rows[scenario] = map[config]string{}
	}
	t.rows[scenario][b.config] = row
}

// setting returns the name that a line of a file sets.
func setting(line string) string { return "`" + line[:strings.LastIndex(line, " ")] + "`" }

func (t *table) publish(test *testing.T) {
	var rows []string
	for _, scenario := range t.rows {
		for _, c := range configs {
			rows = append(rows, scenario[c])
		}
	}
	text := heading + strings.Join(rows, "")
	test.Log("\n" + text)
	if !*update {
		return
	}
	if !labtest.Long || test.Failed() || slices.Contains(rows, "") {
		test.Fatal("-update needs a run that passes, with SALTGATE_E2E_LONG=1 and every balancer")
	}
	page, err := os.ReadFile(manual)
	old := regexp.MustCompile(regexp.QuoteMeta(heading) + `(\|.*\n)*`)
	if err != nil || !old.Match(page) {
		test.Fatalf("%s has no such table: %v", manual, err)
	}
	if err := os.WriteFile(manual, old.ReplaceAllLiteral(page, []byte(text)), 0o644); err != nil {
		test.Fatal(err)
	}
}
