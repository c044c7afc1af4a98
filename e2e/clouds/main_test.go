// Package clouds has hosts join and leave against others' implementations of their clouds: moto for AWS, and a real
// Kubernetes API server. `make clouds` installs both. The faults that these cannot make are in e2e/joining.
package clouds

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// shipped returns a file of deploy/.
func shipped(l *lab.Lab, path string) string {
	text, err := os.ReadFile(filepath.Join("..", "..", "deploy", path))
	l.Check(err)
	return string(text)
}

// send returns the body of an answer, which must be one of success.
func send(l *lab.Lab, client *http.Client, req *http.Request) string {
	l.Helper()
	resp, err := client.Do(req)
	l.Check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	l.Check(err)
	if resp.StatusCode >= http.StatusMultipleChoices {
		l.Fatalf("%s answered %s: %s", req.URL, resp.Status, text)
	}
	return string(text)
}

// noToken is the flags of a host that joins by a rule.
func noToken(l *lab.Lab, flags ...string) []string {
	return append([]string{"--url", l.URL, "--root", l.Admin("ca", "fingerprint")}, flags...)
}

func awaitState(l *lab.Lab, id string, want record.State) {
	l.Helper()
	l.Until(id+" is "+string(want), func() error {
		all := lab.Decode[[]caapi.Entry](l, l.Admin("ca", "list", "--all", "--json"))
		found := slices.ContainsFunc(all, func(e caapi.Entry) bool { return e.ID == id && e.State == want })
		return lab.Unless(found, "the roster is %+v", all)
	})
}
