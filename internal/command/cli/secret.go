package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/textfile"
)

// secretMark annotates both flags of a secret.
const secretMark = "secret"

// Secret adds --name and --name-file to cmd, and returns a function that reads
// whichever was given. A file keeps the secret out of the process list.
//
// The function returns "" only if nothing names the secret. One that is named and comes out
// empty is an error, as going on without it would leave keys unencrypted or a page open.
func Secret(cmd *cobra.Command, name, usage string) func() (string, error) {
	flags, fileFlag := cmd.Flags(), name+"-file"
	value := flags.String(name, "", usage)
	file := flags.String(fileFlag, "", "`file` that holds --"+name)
	for _, flag := range []string{name, fileFlag} {
		flags.Lookup(flag).Annotations = map[string][]string{secretMark: nil}
	}
	return func() (string, error) {
		switch {
		case !isBlank(*value):
			return *value, nil
		case *file != "":
			return readSecret(*file, fileFlag)
		}
		for _, flag := range []string{name, fileFlag} {
			if text, set := os.LookupEnv(envName(flag)); set && isBlank(text) {
				return "", fault.New("give it a value, or unset it", "%s is set, but empty", envName(flag))
			}
			if flags.Changed(flag) {
				return "", fault.New("give it a value, or leave it out", "--%s is empty", flag)
			}
		}
		return "", nil
	}
}

func readSecret(path, flag string) (string, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return "", fault.WithHint(err, "check --"+flag)
	}
	if isBlank(string(text)) {
		return "", fault.New("check --"+flag, "%s is empty", path)
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

func isSecret(f *pflag.Flag) bool {
	_, marked := f.Annotations[secretMark]
	return marked
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
