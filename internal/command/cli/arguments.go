package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// explainArguments has cmd, and those below it, say in ordinary words what is wrong with their arguments.
func explainArguments(cmd *cobra.Command) {
	if cmd.HasSubCommands() && !cmd.Runnable() { // cobra would print help, and succeed, for a misspelt command
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if check(cmd, args) == nil {
				return nil
			}
			return wrongArguments(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		explainArguments(sub)
	}
}

func wrongArguments(cmd *cobra.Command, args []string) error {
	_, wanted, _ := strings.Cut(cmd.Use, " ")
	switch {
	case len(args) == 0:
		return fault.New(likeExample(cmd), "%s is missing", strings.TrimSuffix(wanted, "..."))
	case wanted != "":
		return fault.New(likeExample(cmd), "`%s` takes %s, and has got %d arguments", cmd.CommandPath(), wanted, len(args))
	case !cmd.HasSubCommands() || len(args[0]) > maxCommandName: // it is not shown, as it may be a token
		return fault.New(likeExample(cmd), "`%s` takes only flags", cmd.CommandPath())
	}
	err := fmt.Errorf("`%s` has no command %q", cmd.CommandPath(), args[0])
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fault.WithHint(err, "did you mean `"+cmd.CommandPath()+" "+near[0]+"`?")
	}
	return err
}

const maxCommandName = 24

func checkRequiredFlags(cmd *cobra.Command) error {
	var missing []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if len(f.Annotations[cobra.BashCompOneRequiredFlag]) > 0 && !f.Changed {
			missing = append(missing, "--"+f.Name)
		}
	})
	if len(missing) == 0 {
		return nil
	}
	return fault.New(likeExample(cmd), "`%s` needs %s", cmd.CommandPath(), strings.Join(missing, " and "))
}

func likeExample(cmd *cobra.Command) string {
	first, _, _ := strings.Cut(strings.TrimSpace(cmd.Example), "\n")
	return "run it like `" + first + "`, or see --help"
}
