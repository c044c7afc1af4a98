package main

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/saltgate/saltgate/internal/command/daemon"
)

// heapGrowth is a percentage. The heap is tiny, so at Go's own 100 a file would start a collection with each chunk.
const heapGrowth = 600

// softMemoryLimit is where the collector stops letting the heap grow so. Only a few large messages take a shim there, and
// collecting among those costs little.
const softMemoryLimit = 64 << 20

// tuneRuntime suits Go to a small guest on somebody's host.
func tuneRuntime() {
	daemon.SetHeapGrowth(heapGrowth)
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), softMemoryLimit)) // GOMEMLIMIT may have set a lower one
	// Each core that Go may use costs memory, and waking a second thread costs a request more than that thread can save.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}
