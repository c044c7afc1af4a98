package adoption

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
)

// site is a CA, one gateway behind a proxy that ends TLS, and masters.
type site struct {
	*lab.Lab
	t    *testing.T
	root string
	old  *lab.Master // the one that direct minions use
}

func newSite(t *testing.T, l *lab.Lab, masters int, caFlags ...string) *site {
	t.Helper()
	l.StartCA(caFlags...)
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	for range masters {
		l.AddMaster()
	}
	l.Settle()
	return &site{l, t, l.Admin("ca", "fingerprint"), l.Masters[0]}
}

// restartCA runs the CA again with other flags, and waits for the rest to find it.
func (s *site) restartCA(flags ...string) {
	s.Helper()
	s.Centre.Stop()
	s.StartCA(flags...)
	s.Gateways[0].AwaitReady()
	s.Settle()
}

// entry is a line of `saltgate ca list`.
type entry struct {
	ID          string `json:"id"`
	State       string `json:"state"`
	Fingerprint string `json:"fingerprint"`
}

func (s *site) entries(id, state string) []entry {
	s.Helper()
	all := lab.Decode[[]entry](s.Lab, s.Admin("ca", "list", "--json"))
	return slices.DeleteFunc(all, func(e entry) bool { return e.ID != id || e.State != state })
}

func (s *site) awaitEntries(id, state string, want int) (found []entry) {
	s.Helper()
	s.Until("the CA lists "+id+" as "+state, func() error {
		found = s.entries(id, state)
		return lab.Unless(len(found) == want, "want %d, got %+v", want, found)
	})
	return found
}

// awaitAnswer pings until the minion answers.
func (s *site) awaitAnswer(master *lab.Master, id string) {
	s.Helper()
	events := master.Listen()
	var jids []string
	s.Until(id+" answers "+master.ID, func() error {
		if slices.ContainsFunc(jids, func(jid string) bool { return len(events.Tagged("salt/job/"+jid+"/ret/"+id)) > 0 }) {
			return nil
		}
		// A ping that waited for its answer would cost a timeout for each one missed.
		_, jid, _ := strings.Cut(master.Try("salt", "--async", id, "test.ping").Out, "job ID: ")
		jids = append(jids, jid)
		return lab.Unless(false, "none of %d pings has returned", len(jids))
	})
}

func (s *site) succeeded(r lab.Result) lab.Result {
	s.Helper()
	if r.Status != 0 {
		s.Fatalf("want success, got %+v", r)
	}
	return r
}

func (s *site) awaitFile(path string) {
	s.Helper()
	s.Until(path+" exists", func() error {
		_, err := os.Stat(path)
		return err
	})
}

func (s *site) awaitContent(path, want string) {
	s.Helper()
	s.Until(path+" has the right content", func() error {
		got := content(path)
		return lab.Unless(got == want, "want %q, got %q", want, got)
	})
}

// absent is the content of a file that cannot be read.
const absent = "(absent)"

func content(path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		return absent
	}
	return string(text)
}

// files is the content of every file at or under the paths.
func files(paths ...string) map[string]string {
	all := map[string]string{}
	for _, root := range paths {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				all[path] = content(path)
			}
			return nil // a missing path has no files
		})
	}
	return all
}
