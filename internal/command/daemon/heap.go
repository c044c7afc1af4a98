package daemon

import (
	"os"
	"runtime/debug"
)

// SetHeapGrowth sets by what percentage the heap grows between two collections, unless the user has.
func SetHeapGrowth(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
