package labtest

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
)

// NoFile is what Read returns for a file that is not there.
const NoFile = "no such file"

// Scenario is a lab that the steps of one test share.
type Scenario struct {
	*lab.Lab
	Whole *testing.T
}

// Step runs one of them.
func (s Scenario) Step(name string, run func()) { Step(s.Whole, s.Lab, name, run) }

// Want fails the step unless the two are equal.
func (s Scenario) Want(what, got, want string) {
	s.Helper()
	if got != want {
		s.Errorf("%s: got %.900s, want %.900s", what, got, want)
	}
}

// WantIn fails the step unless got has that part.
func (s Scenario) WantIn(what, got, part string) {
	s.Helper()
	if !strings.Contains(got, part) {
		s.Errorf("%s: got %.1500s, want %q in it", what, got, part)
	}
}

// Runner returns what salt-run prints, as JSON with sorted keys.
func Runner(m *lab.Master, args ...string) string {
	r := m.Try("salt-run", args...)
	return cmp.Or(SortedJSON(r.Out), r.Err)
}

// SortedJSON returns JSON on one line with sorted keys, and other text as it is.
func SortedJSON(text string) string {
	var value any
	if json.Unmarshal([]byte(text), &value) != nil {
		return strings.TrimSpace(text)
	}
	again, _ := json.Marshal(value) // it has just been JSON
	return string(again)
}

// Read returns a file's text, or NoFile.
func Read(path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		return NoFile
	}
	return strings.TrimSpace(string(text))
}
