package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// try gives a command that will not run its settings, and checks them.
func try(cmd *cobra.Command, args ...string) error {
	err := cmd.ParseFlags(args)
	if err == nil {
		err = fill(cmd)
	}
	if err == nil {
		_, _, err = logSettings(cmd)
	}
	if err == nil && isDaemon(cmd) && cmd.PreRunE != nil {
		err = cmd.PreRunE(cmd, nil)
	}
	return err
}

// tryAll tries the file on each command, as any of them may be given it.
func tryAll(cmd *cobra.Command, path string) error {
	err := try(cmd, "--"+configFlag, path)
	for _, sub := range cmd.Commands() {
		if err == nil {
			err = tryAll(sub, path)
		}
	}
	return err
}

func (p Program) configCommand(name string) *cobra.Command {
	check := &cobra.Command{
		Use:     "check [FILE]",
		Short:   "Check a file of settings, and the files that it names; start and change nothing",
		Args:    cobra.MaximumNArgs(1),
		Example: "  " + name + " config check settings.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			path := append(args, flagText(cmd, configFlag))[0]
			if path == "" {
				return fault.New("name it, or pass --config", "there is no file to check")
			}
			err := tryAll(p.Commands(), path)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), Printable(path), "is valid")
			}
			return err
		},
	}
	cmd := &cobra.Command{Use: "config", Short: "Check settings", Example: check.Example}
	cmd.AddCommand(check)
	return cmd
}
