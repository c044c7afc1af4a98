package salts

import (
	"fmt"
	"os"
	"testing"
)

// Missing ends a test that lacks what it needs to run real Salt. In CI, which
// installs everything, that is a failure. Elsewhere the test is skipped loudly.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must not skip this test: %s", why)
	}
	fmt.Fprintf(os.Stderr, "SKIPPED %s: %s\n", t.Name(), why)
	t.Skip(why)
}

// Need returns every installed Salt, and ends the test if there is none.
func Need(t testing.TB) []Salt {
	t.Helper()
	all := Installed()
	if len(all) == 0 {
		Missing(t, "no Salt is installed; run `make salts`")
	}
	return all
}
