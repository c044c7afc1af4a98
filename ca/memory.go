package ca

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// keepMemoryLow stops a burst of enrolments from setting the size of the process for good.
//
// Records that are written in a burst end up spread over the whole heap as it was then, and Go can neither move them nor
// give their pages back. So the heap grows by half between two collections, instead of doubling. That costs little, as
// much of it is NATS's buffers, which the collector need not read.
func keepMemoryLow(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	retry.Every(ctx, time.Minute, debug.FreeOSMemory)
}
