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
	return show(0, func() string {
		n := min(done(), total)
		full := n * width / max(total, 1)
		return fmt.Sprintf("%-11s [%s%s] %*d/%d", label, strings.Repeat("#", full), strings.Repeat(".", width-full), len(fmt.Sprint(total)), n, total)
	})
}

// Working is Progress for work of an unknown size. It shows nothing of work that ends within two seconds.
func Working(describe func() string) (stop func()) { return show(2*time.Second, describe) }

func show(quiet time.Duration, describe func() string) (stop func()) {
	every, format := 5*time.Second, "%s %5.0fs\n"
	info, err := os.Stderr.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	if terminal {
		every, format = 200*time.Millisecond, "\r%s %5.0fs"
	}
	began := time.Now()
	draw := func() (isShown bool) {
		isShown = time.Since(began) >= quiet
		if isShown {
			fmt.Fprintf(os.Stderr, format, describe(), time.Since(began).Seconds())
		}
		return isShown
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
		if isShown := draw(); isShown && terminal {
			fmt.Fprintln(os.Stderr)
		}
	}
}
