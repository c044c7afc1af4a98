package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/service"
	"github.com/saltgate/saltgate/minionshim"
)

func serviceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "service",
		Short:   "Run the shim under systemd, launchd or Windows's service manager",
		Example: "  saltgate-shim service install",
	}
	cmd.AddCommand(installCommand(), &cobra.Command{
		Use: "uninstall", Short: "Stop and remove the service; the identity and the outbox stay", Args: cobra.NoArgs,
		Example: "  saltgate-shim service uninstall",
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := service.Native().Uninstall(cmd.Context())
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "The service is removed. The host stays enrolled until `saltgate-shim leave`.")
			}
			return err
		},
	})
	return cmd
}

func installCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "install", Short: "Start the shim as a service, now and at boot; from a newer program, upgrade it", Args: cobra.NoArgs,
		Long: `Start the shim as a service, now and at boot. Unless a package has installed it, the
service gets its own copy of this program; run this from a newer one to upgrade.
It reads the file of --config, if you name one. An upgrade keeps that and --dir.`,
		Example: "  saltgate-shim service install\n  saltgate-shim service install --dry-run",
	}
	dirFlag(cmd, new(string))
	dryRun := cmd.Flags().Bool("dry-run", false, "only print the service's definition")
	cli.CommandLineOnly(cmd, "dry-run")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		shim, err := describeShim(cmd)
		switch {
		case err != nil:
		case *dryRun:
			fmt.Fprint(cmd.OutOrStdout(), service.Native().Describe(shim))
		default:
			err = service.Native().Install(cmd.Context(), shim)
			if err == nil {
				fmt.Fprintf(
					cmd.OutOrStdout(),
					"The service is started. Once salt-minion has been started or restarted, check it with:\n  %s\n",
					cli.Next("doctor", "--dir", shim.Dir),
				)
			}
		}
		return err
	}
	return cmd
}

func describeShim(cmd *cobra.Command) (s service.Shim, err error) {
	was, err := service.Native().Installed()
	if err != nil {
		return s, err
	}
	dir, config := cmd.Flag("dir").Value.String(), cmd.Flag("config").Value.String()
	if !cmd.Flag("dir").Changed && was.Dir != "" {
		dir = was.Dir
	}
	s.Writes, err = minionshim.MinionDirs(cmd.Context(), dir)
	if err != nil {
		return s, err
	}
	var err1, err2, err3 error
	s.Program, err1 = os.Executable()
	s.Dir, err2 = filepath.Abs(dir)
	if config != "" {
		s.Config, err3 = filepath.Abs(config)
	}
	isCleared := cmd.Flag("config").Changed && config == ""
	if isCleared {
		was.Config = ""
	}
	return was.Keeping(s), errors.Join(err1, err2, err3)
}
