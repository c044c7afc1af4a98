// Command cmd stands in for the Salt program whose name it is run under.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/saltgate/saltgate/e2e/lab/standin"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := standin.Main(ctx, os.Args, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}
