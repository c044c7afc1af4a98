// Package watch tests what an operator sees: the status page, events, metrics and logs.
package watch

import (
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

func read(l *lab.Lab, path string) string {
	l.Helper()
	text, err := os.ReadFile(path)
	l.Check(err)
	return string(text)
}
