// Package delivery tests that jobs and returns outlast the loss of any part.
package delivery

import (
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }
