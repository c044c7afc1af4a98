// Package e2e tests Saltgate as users run it: the built programs, on loopback.
package e2e

import (
	"log"
	"os"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestMain(m *testing.M) {
	var err error
	packages.dir, err = os.MkdirTemp("", "sgdist")
	if err != nil {
		log.Fatal(err)
	}
	status := labtest.Main(m)
	_ = os.RemoveAll(packages.dir)
	os.Exit(status)
}
