package minionconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/yamlfile"
)

// masterGrain holds the name that the shim dials. The grain `master` is the shim's loopback address.
const masterGrain = "saltgate_master"

var masterGrainLine = regexp.MustCompile(`(?m)^` + masterGrain + `:.*\n?`)

// SetMasterGrain puts name in Salt's file of static grains, or with "" takes it out. The rest of the file stays as it is.
// A `grains` setting in the drop-in would hide the user's own.
func (h *Home) SetMasterGrain(name string) error {
	path := filepath.Join(h.Dir, "grains")
	if h.Proxy != "" {
		path = filepath.Join(h.Dir, "proxy.d", h.Proxy, "grains")
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	text := masterGrainLine.ReplaceAllString(string(old), "")
	if name != "" {
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += fmt.Sprintf("%s: %+q\n", masterGrain, name)
	}
	if text == string(old) {
		return nil
	}
	if text == "" {
		return os.Remove(path)
	}
	var grains map[string]yaml.Node
	if err := yamlfile.Decode([]byte(text), &grains); err != nil || grains[masterGrain].Value != name {
		return fault.New("run `salt-call grains.setval "+masterGrain+" "+name+"`", "a line cannot be added to %s", path)
	}
	if old == nil {
		return statedir.Write(path, []byte(text), 0o644)
	}
	return changeInPlace(path, old, []byte(text))
}

// changeInPlace keeps the file's owner and mode, as a minion that is not root writes it too.
// It writes only from the first byte that differs, which is the line of ours, so a crash harms none before it.
func changeInPlace(path string, old, text []byte) error {
	same := 0
	for same < min(len(old), len(text)) && old[same] == text[same] {
		same++
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(text[same:], int64(same))
	return errors.Join(err, file.Truncate(int64(len(text))), file.Sync(), file.Close())
}
