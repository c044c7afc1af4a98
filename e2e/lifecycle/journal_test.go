package lifecycle

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestARevocationOutlastsAJournalThatCannotBeWritten(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.StartCA()
	l.Admin("ca", "issue", "--role", "gateway", "--id", "stolen", "--out", l.Path("stolen"))

	// A file in the directory's place stops even root, as a full disk does.
	journal := filepath.Join(l.CADir, "journal")
	l.Check(os.Rename(journal, journal+".away"))
	l.Write(journal, "")
	contains(t, l.Admin("ca", "revoke", "stolen", "--reason", "on a full disk"), "is revoked")
	contains(t, l.Admin("ca", "audit"), "on a full disk")
	labtest.Refused(t, l.TryAdmin("backup", l.Path("backup")), "has yet to write")

	l.Check(os.Remove(journal))
	l.Check(os.Rename(journal+".away", journal))
	l.Admin("backup", l.Path("backup"))

	l.Centre.Kill()
	l.Check(os.RemoveAll(l.CADir))
	l.Admin("restore", l.Path("backup"))
	l.StartCA()
	contains(t, l.Admin("ca", "list", "--role", "gateway"), "revoked")
}
