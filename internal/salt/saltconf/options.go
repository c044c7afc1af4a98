// Package saltconf reads a salt-master's configuration as Salt does. A bridge may run in a container that has no Salt
// to ask. It keeps no state.
package saltconf

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/textfile"
	"github.com/saltgate/saltgate/internal/base/yamlfile"
)

const maxIncludeDepth = 16

type setting struct {
	node *yaml.Node
	file string
}

// Options holds the value that the files give each top-level key.
type Options map[string]setting

// Text returns a setting as it was written, or "" if it is absent or no scalar.
func (o Options) Text(key string) string {
	if n := o[key].node; n != nil && n.Kind == yaml.ScalarNode && n.Tag != "!!null" {
		return n.Value
	}
	return ""
}

// Has reports whether any file gives a setting.
func (o Options) Has(key string) bool { return o[key].node != nil }

// File returns the file that gives a setting its value.
func (o Options) File(key string) string { return o[key].file }

// Int returns a number, quoted or not, or 0.
func (o Options) Int(key string) int {
	n, _ := strconv.Atoi(strings.TrimSpace(o.Text(key)))
	return n
}

// Bool returns a switch, in any of YAML 1.1's spellings.
func (o Options) Bool(key string, absent bool) bool {
	switch strings.ToLower(o.Text(key)) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0":
		return false
	}
	return absent
}

// Decode unpacks a setting into v, and leaves v alone if it is absent.
func (o Options) Decode(key string, v any) error {
	if n := o[key].node; n != nil {
		return n.Decode(v)
	}
	return nil
}

func (o Options) port(key string, absent int) (int, error) {
	if o[key].node == nil {
		return absent, nil
	}
	if n := o.Int(key); n > 0 && n < 1<<16 {
		return n, nil
	}
	return 0, fault.New("set it to a number from 1 to 65535", "%s: %s is %.40q, which is no port", o[key].file, key, o.Text(key))
}

// List returns a setting that may be one text or several.
func (o Options) List(key string) []string {
	var items []string
	if text := o.Text(key); text != "" {
		return []string{text}
	}
	_ = o.Decode(key, &items) // Salt, too, finds no files in anything else
	return items
}

// Load reads the file name in dir, then its default_include, then its include.
func Load(dir, name string) (Options, error) { return LoadWithout(dir, name, "") }

// LoadWithout is Load as if there were no included file with the base name omitted.
func LoadWithout(dir, name, omitted string) (Options, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		hint := fmt.Sprintf("install salt-%s, or pass the directory that holds its `%[1]s` file as --%[1]s-config", name)
		return nil, fault.New(hint, "%s is not a directory", dir)
	}
	path := filepath.Join(dir, name)
	main, err := ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ownIncludes := main.List("include")
	if err := include(main, main.defaultInclude(name), dir, omitted, maxIncludeDepth); err != nil {
		return nil, err
	}
	return main, include(main, ownIncludes, dir, omitted, maxIncludeDepth)
}

func (o Options) defaultInclude(name string) []string {
	if o["default_include"].node != nil {
		return o.List("default_include")
	}
	return []string{filepath.Join(name+".d", "*.conf")}
}

// include merges the files of one list with each other, and the result replaces
// the includer's own values whole.
func include(into Options, patterns []string, dir, omitted string, depth int) error {
	included := Options{}
	for _, pattern := range patterns {
		if depth == 0 {
			return fault.New("remove the circle", "the files in %s include each other without end", dir)
		}
		for _, path := range glob(dir, pattern) {
			if filepath.Base(path) == omitted {
				continue
			}
			options, err := ReadFile(path)
			if err != nil && strings.HasSuffix(path, "_schedule.conf") {
				continue // Salt sets this one aside if it is damaged
			}
			if err == nil {
				err = include(options, options.List("include"), filepath.Dir(path), omitted, depth-1)
			}
			if err != nil {
				return err
			}
			for key, s := range options {
				included[key] = setting{merge(included[key].node, s.node, maxMergeDepth), s.file}
			}
		}
	}
	maps.Copy(into, included)
	return nil
}

// ReadFile returns the settings of one file, without those that it includes.
func ReadFile(path string) (Options, error) {
	options := Options{}
	text, err := textfile.Read(path)
	if err != nil {
		return options, fault.WithHint(err, "run this as the user that Salt runs as")
	}
	var pairs map[string]yaml.Node
	if err := yamlfile.Decode(text, &pairs); err != nil {
		return options, fault.WithHint(fmt.Errorf("%s: %w", path, err), "mend that file")
	}
	for key, node := range pairs {
		options[key] = setting{yamlfile.Resolve(&node), path}
	}
	return options, nil
}
