package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers lists the top directories from the bottom up. A package may import its own directory, and any in an earlier row.
var layers = [][]string{
	{"internal/base"},
	{"internal/salt"},
	{"internal/protocol"},
	{"internal/shared"},
	{"internal/command", "bridge", "ca", "gateway", "minionshim"},
	{"cmd/saltgate", "cmd/saltgate-shim"},
	{"e2e"},
	{"bench"},
}

func layerOf(t *testing.T, path string) (row int, directory string) {
	for row, directories := range layers {
		i := slices.IndexFunc(directories, func(d string) bool { return strings.HasPrefix(path+"/", module+"/"+d+"/") })
		if i >= 0 {
			return row, directories[i]
		}
	}
	t.Fatalf("%s is in no layer", path)
	return 0, ""
}

func TestImportsPointDownTheLayers(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		row, directory := layerOf(t, paths[0])
		for _, imported := range paths[1:] {
			if !strings.HasPrefix(imported, module) {
				continue
			}
			checked++
			importedRow, importedDirectory := layerOf(t, imported)
			if importedDirectory != directory && importedRow >= row {
				t.Errorf("%s imports %s, which is not below it", paths[0], imported)
			}
		}
	}
	if checked == 0 {
		t.Error("no import was found")
	}
}
