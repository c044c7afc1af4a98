package minionconf

import (
	"cmp"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows/registry"
)

// DefaultDir is the directory of the minion's configuration on this system.
func DefaultDir() string { return filepath.Join(installedRoot(), "conf") }

func packagedPythons() []string {
	usual := filepath.Join(os.Getenv("ProgramFiles"), "Salt Project", "Salt")
	return []string{filepath.Join(cmp.Or(installersNote("install_dir"), usual), "Scripts", "python.exe")}
}

func runningPythons() []string { return nil }

// installedRoot asks the installer's note first, and then looks where older ones put it.
func installedRoot() string {
	if root := installersNote("root_dir"); root != "" {
		return root
	}
	old := os.Getenv("SystemDrive") + `\salt`
	if info, err := os.Stat(filepath.Join(old, "conf")); err == nil && info.IsDir() {
		return old
	}
	return filepath.Join(os.Getenv("ProgramData"), "Salt Project", "Salt")
}

// installersNote returns a directory that Salt's installer has put in the registry, or "".
func installersNote(name string) string {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, `SOFTWARE\Salt Project\salt`, registry.QUERY_VALUE)
	if err != nil {
		return ""
	}
	defer key.Close()
	text, _, _ := key.GetStringValue(name) // older installers leave it out
	dir, _ := registry.ExpandString(text)
	return dir
}
