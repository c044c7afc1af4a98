// Package joining has hosts join and leave with no operator, through the built
// programs and against doubles of their clouds.
package joining

import (
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }
