// Package clitest holds a program's help, and all that the repository says of its
// command line, to the program itself. Its callers are two directories deep.
package clitest

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/saltgate/saltgate/internal/command/cli"
)

const (
	root      = "../.."
	reference = root + "/docs/configuration.md"
	// ageRecipient stands for the reader's own. It is the example in age's manual.
	ageRecipient = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"
)

var update = flag.Bool("update", false, "write the tables of docs/configuration.md")

// Check runs all of the checks. The reference gets a table for each of these commands.
func Check(t *testing.T, p cli.Program, listed ...string) {
	t.Run("examples", func(t *testing.T) { checkExamples(t, p, p.Commands()) })
	t.Run("manual", func(t *testing.T) { checkManual(t, p) })
	t.Run("reference", func(t *testing.T) { checkReference(t, p, listed) })
}

var (
	word = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
	// urlVariable is how Compose and Kubernetes pass the gateways' URL.
	urlVariable = regexp.MustCompile(`\$[{(]URL[^})]*[})]`)
	// containerArgs is how Compose and Kubernetes run the image.
	containerArgs = regexp.MustCompile(`(?m)^ +(?:command|args): \[((?:ca|gateway|bridge), [^]]*)\]`)
)

// parseLines tries each line of text that runs the program, and returns how many do.
func parseLines(t *testing.T, p cli.Program, where, text string) (n int) {
	t.Helper()
	line := regexp.MustCompile(`(?m)^\s*(?:- |ExecStart=)?(?:/usr(?:/local)?/bin/)?` + p().Name() + ` ([^#&|>\n]*)`)
	text = strings.NewReplacer("\\\n", " ", "age1...", ageRecipient).Replace(text)
	for _, match := range line.FindAllStringSubmatch(text, -1) {
		words := word.FindAllString(match[1], -1)
		for i := range words {
			words[i] = strings.Trim(words[i], "'")
		}
		cmd, args, err := p.Commands().Find(words)
		if err == nil {
			err = cmd.ParseFlags(args)
		}
		if err == nil {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		n++
		if err != nil {
			t.Errorf("%s: %s: %v", where, strings.TrimSpace(match[0]), err)
		}
	}
	return n
}

func checkExamples(t *testing.T, p cli.Program, cmd *cobra.Command) {
	parseLines(t, p, "the help of "+cmd.CommandPath(), cmd.Example)
	if !strings.Contains(cmd.Example, cmd.CommandPath()) {
		t.Errorf("%s has no example of itself", cmd.CommandPath())
	}
	for _, sub := range cmd.Commands() {
		checkExamples(t, p, sub)
	}
}

func checkManual(t *testing.T, p cli.Program) {
	fenced, n := regexp.MustCompile("(?s)```(?:sh|powershell)\n.*?```"), 0
	for _, top := range []string{"README.md", "docs", "deploy"} {
		err := filepath.WalkDir(filepath.Join(root, top), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text := read(t, path)
			if filepath.Ext(path) == ".md" {
				text = strings.Join(fenced.FindAllString(text, -1), "\n")
			}
			text = containerArgs.ReplaceAllStringFunc(text, func(line string) string {
				return "saltgate " + strings.NewReplacer(`"`, "", ",", "").Replace(containerArgs.FindStringSubmatch(line)[1])
			})
			n += parseLines(t, p, path, urlVariable.ReplaceAllString(text, "https://salt.example.com"))
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
	if n == 0 {
		t.Error("the manual never runs the program")
	}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func checkReference(t *testing.T, p cli.Program, listed []string) {
	begin, end := "<!-- "+p().Name()+" -->\n", "<!-- end of "+p().Name()+" -->"
	before, rest, _ := strings.Cut(read(t, reference), begin)
	old, after, found := strings.Cut(rest, end)
	switch now := tables(t, p, listed); {
	case !found:
		t.Errorf("%s lacks the lines %q and %q", reference, begin, end)
	case *update:
		if err := os.WriteFile(reference, []byte(before+begin+now+end+after), 0o600); err != nil {
			t.Error(err)
		}
	case old != now:
		t.Errorf("%s is out of date; run `go test -p 1 ./cmd/saltgate* -update`", reference)
	}
}

// tables gives each flag once, and names it for a later command that has the same.
func tables(t *testing.T, p cli.Program, listed []string) (text string) {
	seen := map[string]bool{}
	for _, name := range listed {
		cmd, _, err := p.Commands().Find(strings.Fields(name))
		if err != nil {
			t.Fatal(err)
		}
		var rows string
		var same []string
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			_, usage := pflag.UnquoteUsage(f)
			value := "`" + f.DefValue + "`"
			if strings.Contains("`` `[]` `false` `0`", value) {
				value = ""
			}
			row := fmt.Sprintf("| `%s` | %s | %s |\n", f.Name, value, usage)
			if seen[row] {
				same = append(same, "`"+f.Name+"`")
			} else {
				seen[row], rows = true, rows+row
			}
		})
		text += "\n## `" + cmd.CommandPath() + "`\n"
		if rows != "" {
			text += "\n| Key | Default | Is |\n|---|---|---|\n" + rows
		}
		if same != nil {
			text += "\nAs above: " + strings.Join(same, ", ") + ".\n"
		}
	}
	return text + "\n"
}
