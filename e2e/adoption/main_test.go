// Package adoption follows minions that join with no token, by a pending
// request or from a master that knows them, and that leave again.
package adoption

import (
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }
