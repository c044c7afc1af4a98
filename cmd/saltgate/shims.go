package main

import (
	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

func importShimsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import-shims PATH...", Short: "Give the CA the shims that new hosts fetch", Args: cobra.MinimumNArgs(1),
		Long: `Give the CA the shims that the line of "saltgate ca token --command" fetches. Name a release's directory, its
archives, or the programs themselves. They come before those of the package. Run it on each replica's host.`,
		Example: "  saltgate ca import-shims dist",
	}
	var dir ca.Dir
	dirFlag(cmd, &dir.Path, defaultDir, "the CA")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		shims, err := dir.ImportShims(paths...)
		if err != nil {
			return err
		}
		return cli.List(cmd.OutOrStdout(), *asJSON, shims, []string{"SYSTEM", "SHA-256"}, func(s caapi.Shim) []string {
			return []string{s.OS + "/" + s.Arch, s.SHA256}
		})
	}
	return cmd
}
