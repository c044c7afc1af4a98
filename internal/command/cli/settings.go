package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/textfile"
	"github.com/saltgate/saltgate/internal/base/yamlfile"
)

const (
	configFlag      = "config"
	commandLineOnly = "command-line-only"
)

// CommandLineOnly keeps flags from the environment and the file. It is for
// those that say what to do once, where a standing value would do harm.
func CommandLineOnly(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flags().Lookup(name).Annotations = map[string][]string{commandLineOnly: nil}
	}
}

func settable(f *pflag.Flag) bool {
	_, only := f.Annotations[commandLineOnly]
	return !only && f.Name != "help" && f.Name != "version"
}

// given reports whether f has its value already, or a file that holds it.
func given(flags *pflag.FlagSet, f *pflag.Flag) bool {
	return f.Changed || flags.Changed(f.Name+"-file")
}

func envName(flag string) string {
	return "SALTGATE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func allFlags(cmd *cobra.Command) (all []*pflag.Flag) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) { all = append(all, f) })
	return all
}

// fill sets each flag that the command line left out: from the environment,
// or else from the file.
func fill(cmd *cobra.Command) error {
	if err := fillFromEnvironment(cmd); err != nil {
		return err
	}
	if err := fillFromFile(cmd, flagText(cmd, configFlag)); err != nil {
		return err
	}
	return checkPaths(cmd)
}

func fillFromEnvironment(cmd *cobra.Command) error {
	for _, f := range allFlags(cmd) {
		text := os.Getenv(envName(f.Name))
		if text == "" || given(cmd.Flags(), f) || !settable(f) {
			continue
		}
		if err := set(cmd.Flags(), f, text); err != nil {
			return fmt.Errorf("%s: %w", envName(f.Name), err)
		}
	}
	return nil
}

func fillFromFile(cmd *cobra.Command, path string) error {
	if path == "" {
		return nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return fault.WithHint(err, "check --config")
	}
	if err := apply(cmd, text); err != nil {
		return fault.WithHint(fmt.Errorf("%s: %w", path, err), "write each flag without its dashes, like `log-level: info`")
	}
	return nil
}

// afterKey matches a value that has run into its key, as in password=secret.
var afterKey = regexp.MustCompile(`(?s)([:=]).+`)

// apply reads a file that several commands may share, so it passes over a key
// that only another command has.
func apply(cmd *cobra.Command, text []byte) error {
	var settings map[string]yaml.Node
	if err := yamlfile.Decode(text, &settings); err != nil {
		return err
	}
	keys := slices.SortedFunc(maps.Keys(settings), func(a, b string) int {
		return cmp.Or(settings[a].Line-settings[b].Line, settings[a].Column-settings[b].Column)
	})
	seen := map[string]bool{}
	for _, key := range keys {
		value, name := settings[key], strings.ReplaceAll(key, "_", "-")
		switch {
		case !known(cmd.Root(), name):
			return fmt.Errorf("line %d: there is no setting %.40q", value.Line, afterKey.ReplaceAllString(key, "$1..."))
		case seen[name]:
			return fmt.Errorf("line %d: %s is set twice", value.Line, name)
		}
		seen[name] = true
		f := cmd.Flags().Lookup(name)
		if f == nil || given(cmd.Flags(), f) || !settable(f) {
			continue
		}
		if err := applyValue(cmd.Flags(), f, yamlfile.Resolve(&value)); err != nil {
			return fmt.Errorf("line %d: %s: %w", value.Line, name, err)
		}
	}
	return nil
}

func applyValue(flags *pflag.FlagSet, f *pflag.Flag, value *yaml.Node) error {
	if isSecret(f) && (yamlfile.IsNull(value) || isBlank(value.Value)) {
		return fault.New(yamlfile.QuoteHint+"; or remove the line", "YAML reads no text there")
	}
	if yamlfile.IsNull(value) {
		return nil
	}
	items := []*yaml.Node{value}
	if _, many := f.Value.(*list); many && value.Kind == yaml.SequenceNode {
		items = value.Content
	}
	for _, item := range items {
		item = yamlfile.Resolve(item)
		if item.Kind != yaml.ScalarNode {
			return fault.New("write one value, in single quotes if it has brackets or a colon", "a list or a map does not belong here")
		}
		text := item.Value
		if !isSecret(f) {
			text = strings.TrimSuffix(text, "\n") // that of a block after | or >
		}
		if err := set(flags, f, text); err != nil {
			return err
		}
	}
	return nil
}

// set gives f a value from the environment or the file, where a switch may also be yes, no, on or off.
func set(flags *pflag.FlagSet, f *pflag.Flag, text string) error {
	if f.Value.Type() == "bool" {
		switch strings.ToLower(text) {
		case "yes", "y", "on":
			text = "true"
		case "no", "n", "off":
			text = "false"
		}
	}
	cause := errors.Unwrap(flags.Set(f.Name, text)) // the wrapper speaks of a command line
	if _, builtIn := errors.AsType[*strconv.NumError](cause); !builtIn {
		return cause
	}
	if f.Value.Type() == "bool" {
		return fault.New("write true or false", "%.40q is not a switch", text)
	}
	return fault.New("write it in digits alone, like 1000", "%.40q is not a whole number, or is too large", text)
}

// checkPaths refuses a path that starts with ~. Only a shell expands that, and a service's home
// is seldom that of the person who wrote or checked its settings.
func checkPaths(cmd *cobra.Command) error {
	for _, f := range allFlags(cmd) {
		kind, _ := pflag.UnquoteUsage(f)
		isPath := kind == "file" || kind == "directory"
		if isPath && strings.HasPrefix(f.Value.String(), "~") {
			return fault.New("write the full path", "%s is %.80q, and only a shell expands ~", f.Name, f.Value.String())
		}
	}
	return nil
}

func known(cmd *cobra.Command, name string) bool {
	if f := cmp.Or(cmd.Flags().Lookup(name), cmd.PersistentFlags().Lookup(name)); f != nil && settable(f) && name != configFlag {
		return true
	}
	return slices.ContainsFunc(cmd.Commands(), func(sub *cobra.Command) bool { return known(sub, name) })
}
