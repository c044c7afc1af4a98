package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

// Progress shows on standard error how far done has come towards total, until stop
// is called: as a bar on a terminal, and elsewhere as a line now and then.
func Progress(label string, total int, done func() int) (stop func()) {
	const width = 30
	every, format := 5*time.Second, "%s\n"
	info, err := os.Stderr.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	if terminal {
		every, format = 200*time.Millisecond, "\r%s"
	}
	began := time.Now()
	draw := func() {
		n := min(done(), total)
		full := n * width / max(total, 1)
		fmt.Fprintf(os.Stderr, format, fmt.Sprintf("%-11s [%s%s] %*d/%d %5.0fs", label,
			strings.Repeat("#", full), strings.Repeat(".", width-full), len(fmt.Sprint(total)), n, total, time.Since(began).Seconds()))
	}
	var drawing sync.WaitGroup
	ended, tick := make(chan struct{}), time.NewTicker(every)
	drawing.Go(func() {
		for {
			select {
			case <-tick.C:
				draw()
			case <-ended:
				return
			}
		}
	})
	return func() {
		tick.Stop()
		close(ended)
		drawing.Wait()
		draw()
		if terminal {
			fmt.Fprintln(os.Stderr)
		}
	}
}
