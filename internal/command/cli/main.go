// Package cli is what the two programs share at the command line: settings
// from flags, the environment and a file, one voice for errors, and output
// that keeps other people's text from driving the terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// release is set by `make dist`.
var release string

// Version is the release of this program.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return strings.Trim(info.Main.Version, "()")
	}
	return "devel"
}

// Exit ends a command that has said all there is to say with that status.
type Exit int

func (e Exit) Error() string { return fmt.Sprint("exit status ", int(e)) }

// Program makes a program's commands. Each call gives new ones, so that settings
// can be tried without touching those in use.
type Program func() *cobra.Command

// Commands returns the program with what every one has.
func (p Program) Commands() *cobra.Command {
	root := p()
	flags := root.PersistentFlags()
	flags.String(configFlag, "", "YAML `file` with a key for any flag")
	flags.String(levelFlag, "info", "`level` of the log: debug, info, warn or error")
	flags.String(formatFlag, "text", "`format` of the log: text or json")
	root.Version, root.SilenceErrors, root.SilenceUsage = Version(), true, true
	root.AddCommand(versionCommand(root.Name()), p.configCommand(root.Name()))
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"}) // it was just added
	completion.Example = "  source <(" + root.Name() + " completion bash)"
	for _, shell := range completion.Commands() {
		shell.Example = fmt.Sprintf("  %s completion %s > FILE", root.Name(), shell.Name())
	}
	explainArguments(root)
	return root
}

func versionCommand(name string) *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the release", Args: cobra.NoArgs, Example: "  " + name + " version"}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return JSON(cmd.OutOrStdout(), map[string]string{"program": name, "version": Version()})
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), name, Version())
		return err
	}
	return cmd
}

// Main runs the program and returns the exit status: 1 for a failure, and 2 for a
// wrong command line. The first SIGTERM or SIGINT ends the command's context,
// and a second one the process.
func Main(p Program) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	defer context.AfterFunc(ctx, stop)()

	root, running, stopReloads := p.Commands(), false, func() {}
	var level slog.LevelVar
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := fill(cmd)
		if err == nil {
			err = errors.Join(checkRequiredFlags(cmd), cmd.ValidateFlagGroups(), startLog(cmd, &level))
		}
		running = err == nil
		if running && isDaemon(cmd) {
			stopReloads = p.reloadOnHangUp(cmd, &level)
		}
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	stopReloads()
	if err == nil {
		return 0
	}
	if status, said := errors.AsType[Exit](err); said {
		return int(status)
	}
	status := 1
	if !running {
		status, err = 2, fault.WithHint(err, "see `"+cmd.CommandPath()+" --help`")
	}
	if flagText(cmd, logFileFlag) != "" && startLog(cmd, &level) == nil { // a service has no terminal
		slog.Error("stopping", fault.Attr(err))
	}
	fmt.Fprintln(os.Stderr, "error:", Printable(strings.Join(strings.FieldsFunc(err.Error(), func(r rune) bool { return r == '\n' }), "; ")))
	if hint := fault.Hint(err); hint != "" {
		fmt.Fprintln(os.Stderr, "hint:", Printable(hint))
	}
	return status
}
