package minionconf

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/windows/registry"
)

// DefaultDir is the directory of the minion's configuration on this system.
func DefaultDir() string { return filepath.Join(installedRoot(), "conf") }

func packagedPythons() []string {
	return []string{filepath.Join(os.Getenv("ProgramFiles"), "Salt Project", "Salt", "Scripts", "python.exe")}
}

func runningPythons() []string { return nil }

// installedRoot asks the installer's note first, and then looks where older ones put it.
func installedRoot() string {
	if key, err := registry.OpenKey(registry.LOCAL_MACHINE, `SOFTWARE\Salt Project\salt`, registry.QUERY_VALUE); err == nil {
		defer key.Close()
		text, _, _ := key.GetStringValue("root_dir")
		if root, _ := registry.ExpandString(text); root != "" {
			return root
		}
	}
	old := os.Getenv("SystemDrive") + `\salt`
	if info, err := os.Stat(filepath.Join(old, "conf")); err == nil && info.IsDir() {
		return old
	}
	return filepath.Join(os.Getenv("ProgramData"), "Salt Project", "Salt")
}
