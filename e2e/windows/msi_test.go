package windows

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

const packagedProgram = `C:\Program Files\Saltgate\package\saltgate-shim.exe`

// release builds the MSI as `make dist` does, into a directory of drive C.
func (h host) release(version, dir, zone string) string {
	h.Helper()
	h.Run("env", "TZ="+zone, "SOURCE_DATE_EPOCH=1700000000", "go", "run", "-C", filepath.Join(repository, "packaging"), ".",
		"-targets", "windows/amd64", "-version", "v"+version, "-out", h.path(dir))
	return dir + `\saltgate-shim_` + version + "_windows_amd64.msi"
}

func (h host) sumOf(onC string) string {
	h.Helper()
	sum, err := minionshim.SumOf(h.path(onC))
	h.Check(err)
	return sum
}

func TestTheMSI(t *testing.T) {
	need(t, "wixl", "msibuild", "msiinfo")
	h := newHost(t, layout{`C:\Tools\Salt`, `C:\Data\Salt`})
	// An MSI has no property for the port, and 4606 may be taken on this machine.
	h.run("reg", "add", `HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Environment`,
		"/v", "SALTGATE_LISTEN", "/d", fmt.Sprint("127.0.0.1:", h.minion.Port))
	first, second := h.release("1.0.0", `C:\first`, "UTC"), h.release("1.1.0", `C:\second`, "UTC")

	h.Step("the same source gives the same bytes", func() {
		h.Want("its hash", h.sumOf(h.release("1.0.0", `C:\again`, "Asia/Tokyo")), h.sumOf(first))
	})
	h.Step("it asks for the token to be kept out of logs", func() { // Wine writes no such log
		h.WantIn("properties", h.Run("msiinfo", "export", h.path(first), "Property"), "MsiHiddenProperties\tTOKEN;")
		const deferredExe, hideTarget = 3090, 8192
		h.WantIn("actions", h.Run("msiinfo", "export", h.path(first), "CustomAction"), fmt.Sprint("SetupWithToken\t", deferredExe|hideTarget))
	})
	h.Step("with no token it only carries the program", func() {
		h.run("msiexec", "/i", first, "/qn")
		h.WantIn("its version", h.run(packagedProgram, "--version"), "v1.0.0")
		h.wantNoService()
		h.run("msiexec", "/x", first, "/qn")
		h.Want("whether the program is left", fmt.Sprint(h.has(packagedProgram)), "false")
	})
	h.Step("a bad token fails it", func() {
		if r := h.try("msiexec", "/i", first, "/qn", "TOKEN=sg1_wrong"); r.Status == 0 {
			h.Errorf("it has succeeded: %+v", r)
		}
		h.wantNoService()
	})
	h.Step("a token joins the host", func() {
		h.run("msiexec", "/i", first, "/qn", "TOKEN="+h.token())
		h.wantServing("v1.0.0")
		h.WantIn("the drop-in", labtest.Read(h.minion.Dir, "minion.d", "zz-saltgate.conf"), fmt.Sprint("master_port: ", h.minion.Port))
	})
	h.Step("a newer one upgrades under the guard", func() {
		h.run("msiexec", "/i", second, "/qn")
		h.wantServing("v1.1.0")
		record := labtest.Read(h.path(shimDir + `\upgrade.json`))
		h.WantIn("the upgrade's record", record, `"confirmed"`)
		h.WantIn("the upgrade's record", record, h.sumOf(packagedProgram))
		installed := h.run("uninstaller", "--list")
		h.Want("the versions installed", fmt.Sprint(strings.Count(installed, "Saltgate shim")), "1")
	})
	h.Step("removal takes the service, and leaves the host enrolled", func() {
		h.run("msiexec", "/x", second, "/qn")
		h.wantNoService()
		h.Want("whether the program is left", fmt.Sprint(h.has(packagedProgram)), "false")
		h.Want("its id", h.status().ID, "win1")
	})
	h.Step("a token's file joins the host", func() {
		h.Admin("ca", "revoke", "win1")
		h.Check(os.RemoveAll(h.path(shimDir)))
		h.Write(h.path(`C:\My Files\token.txt`), h.token()+"\r\n")
		// msiexec reads quotes in a way of its own, which only a script can give it.
		h.Write(h.path(`C:\install.cmd`), "start /wait msiexec /i "+second+` /qn TOKEN_FILE="C:\My Files\token.txt"`+"\r\n")
		h.run("cmd", "/c", `C:\install.cmd`)
		h.wantServing("v1.1.0")
	})
}
