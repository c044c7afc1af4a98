// Package lifecycle follows identities from enrolment to revocation, through
// the built programs.
package lifecycle

import (
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }
