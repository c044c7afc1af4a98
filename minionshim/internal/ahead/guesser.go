package ahead

import (
	"path"
	"slices"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// Each answer that is fetched on a guess costs a credit, and each that is used earns two. So a run that defies guessing, or
	// is too slow for maxAge, costs its master little more than maxCredit calls.
	maxCredit = message.MaxBatch

	maxListing   = 1 << 20 // bytes
	maxNeighbour = 64      // files
)

// guesser works out which small questions a connection will ask next: those that followed the last time, and those that it
// has asked of a file, for the other files of that directory.
type guesser struct {
	shared *Shared
	credit int

	asked    map[question]bool
	last     question              // that is remembered
	files    [2][]question         // of the file before the latest, and of the latest
	listings map[string]salt.Value // by environment
}

func (g *guesser) noteQuestion(q question) {
	if q.offset > 0 || g.asked[q] {
		return
	}
	if g.asked == nil || len(g.asked) >= maxRemembered {
		g.asked = map[question]bool{}
	}
	g.asked[q] = true
	if q.cmd != serveFile { // the next run will have the file
		if g.last.cmd != "" {
			g.shared.remember(g.last, q)
		}
		g.last = q
	}
	if q.path == "" {
		return
	}
	if latest := g.files[1]; len(latest) > 0 && latest[0].path != q.path {
		g.files = [2][]question{latest, nil}
	}
	g.files[1] = append(g.files[1], q)
}

// noteListing keeps the longest list of files that the minion has had of an environment.
func (g *guesser) noteListing(env string, files salt.Value) {
	const maxEnvironments = 4
	if g.listings == nil || len(g.listings) > maxEnvironments {
		g.listings = map[string]salt.Value{}
	}
	if len(files) > len(g.listings[env]) && len(files) <= maxListing {
		g.listings[env] = files
	}
}

func (g *guesser) noteUse() { g.credit = min(g.credit+2, maxCredit) }

func (g *guesser) charge(answers int) { g.credit -= answers }

// guess returns the questions that are likely to follow q, and are not held yet.
func (g *guesser) guess(q question, isHeld func(question) bool) (guesses []question) {
	likely := g.shared.followers(q, message.MaxBatch)
	// A file that had to be fetched is new or changed, and last time says nothing of the others' contents.
	if len(likely) == 0 || q.cmd == serveFile {
		likely = append(likely, g.neighbours(q)...)
	}
	for _, guess := range likely {
		if len(guesses) < g.credit && !g.asked[guess] && !isHeld(guess) && !slices.Contains(guesses, guess) {
			guesses = append(guesses, guess)
		}
	}
	return guesses
}

// neighbours returns nothing until q is of the second file in a row of one directory.
func (g *guesser) neighbours(q question) (guesses []question) {
	before, dir := g.files[0], path.Dir(q.path)
	if q.path == "" || len(before) == 0 || before[0].env != q.env || path.Dir(before[0].path) != dir {
		return nil
	}
	// Those after q's come first, as file.recurse and many states go by name.
	var earlier, later []string
	for item := range g.listings[q.env].Items() {
		switch name := item.Text(); {
		case path.Dir(name) != dir:
		case name >= q.path:
			later = append(later, name)
		default:
			earlier = append(earlier, name)
		}
	}
	hasBeenAsked := func(name string) bool {
		first := before[0]
		first.path = name
		return name != q.path && g.asked[first]
	}
	names := slices.DeleteFunc(append(later, earlier...), hasBeenAsked)
	for _, name := range names[:min(len(names), maxNeighbour)] {
		for _, guess := range before {
			guess.path = name
			guesses = append(guesses, guess)
		}
	}
	return guesses
}
