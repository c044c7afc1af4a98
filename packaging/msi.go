package main

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed saltgate-shim.wxs
var msiSource []byte

// upgradeCode is how Windows knows one version of the shim for another. It must never change.
const upgradeCode = "6F1D3C52-8A47-4E0B-B6D9-27C5E90A41B3"

// msiAmendments do what wixl cannot. The first keeps the token's command line out of the log, and the second lets the
// properties through to the part of Windows Installer that has an administrator's rights.
var msiAmendments = []string{
	"UPDATE `CustomAction` SET `Type` = 11282 WHERE `Action` = 'SetupWithToken'", // wixl's 3090, and HideTarget's 8192
	"UPDATE `Property` SET `Value` = 'TOKEN;TOKEN_FILE;HAS_SERVICE;OTHER_VERSIONS' WHERE `Property` = 'SecureCustomProperties'",
}

// msi packs the shim for Windows Installer.
func (r release) msi(t target) error {
	version, err := msiVersion(r.version)
	if err != nil {
		return err
	}
	program, err1 := os.ReadFile(t.path)
	licence, err2 := os.ReadFile(filepath.Join(root, "LICENSE"))
	dir, err3 := os.MkdirTemp(r.scratch, "msi")
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	content := fmt.Sprintf("%s %d %x %x %x",
		r.version, r.time.Unix(), sha256.Sum256(program), sha256.Sum256(licence), sha256.Sum256(msiSource))
	// wixl would take the package's code from chance, and its dates from the clock.
	summary := fmt.Sprintf("PropertyId\tValue\r\ni2\tl255\r\n_SummaryInformation\tPropertyId\r\n9\t{%s}\r\n12\t%s\r\n13\t%[2]s\r\n",
		guidOf("package "+content), r.time.Format("2006/01/02 15:04:05"))
	inputs := map[string][]byte{"saltgate-shim.exe": program, "LICENSE": licence, "shim.wxs": msiSource, "summary.idt": []byte(summary)}
	for name, data := range inputs {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(path, data, 0o600), os.Chtimes(path, r.time, r.time)); err != nil {
			return err
		}
	}
	err = runMSITool(dir, "wixl", "--arch", "x64", "-o", "shim.msi", "shim.wxs",
		"-D", "Version="+version, "-D", "UpgradeCode="+upgradeCode, "-D", "ProductCode="+guidOf("product "+content))
	if err != nil {
		return err
	}
	amend := []string{"shim.msi", "-i", "summary.idt"}
	for _, query := range msiAmendments {
		amend = append(amend, "-q", query)
	}
	if err := runMSITool(dir, "msibuild", amend...); err != nil {
		return err
	}
	name := fmt.Sprintf("%s_%s_%s_%s.msi", t.program, strings.TrimPrefix(r.version, "v"), t.os, t.arch)
	r.files[name], err = os.ReadFile(filepath.Join(dir, "shim.msi"))
	return err
}

// msiVersion leaves out what follows the three numbers, for which Windows has no room.
func msiVersion(version string) (string, error) {
	var major, minor uint8
	var patch uint16
	if _, err := fmt.Sscanf(version, "v%d.%d.%d", &major, &minor, &patch); err != nil {
		return "", fmt.Errorf("an MSI cannot have the version %s; choose one up to v255.255.65535: %w", version, err)
	}
	return fmt.Sprintf("%d.%d.%d", major, minor, patch), nil
}

// guidOf returns the same GUID for the same text.
func guidOf(text string) string {
	b := sha256.Sum256([]byte(text))
	b[6], b[8] = b[6]&0x0f|0x80, b[8]&0x3f|0x80 // version 8 of RFC 9562
	return fmt.Sprintf("%X-%X-%X-%X-%X", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

func runMSITool(dir, tool string, args ...string) error {
	cmd := exec.Command(tool, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TZ=UTC") // the dates in an MSI have no zone
	out, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("the MSI needs %s; install Debian's wixl and msitools, or leave windows/amd64 out of -targets", tool)
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %s", tool, err, out)
	}
	return nil
}
