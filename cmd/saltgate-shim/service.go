package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
		Long: `Start the shim as a service, now and at boot. The service gets its own copy of this
program. If it runs another, that is an upgrade, which is rolled back unless it works.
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
			err = install(cmd.Context(), shim)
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

// install upgrades a service that is running under its guard, and only then replaces its definition.
func install(ctx context.Context, shim service.Shim) error {
	native := service.Native()
	if err := native.Check(shim.Dir); err != nil {
		return err
	}
	now, _ := minionshim.ReadStatus(shim.Dir) // a shim that cannot say is not running
	if now.Program != "" || now.Upgrading {
		sum, err := minionshim.SumOf(shim.Program)
		if err != nil {
			return err
		}
		if _, err := minionshim.Upgrade(ctx, shim.Dir, shim.Program, sum, minionshim.DefaultUpgradeDeadline); err != nil {
			return err
		}
	}
	return native.Install(ctx, shim)
}

// serviceDir returns --dir, which is by default that of the installed service.
func serviceDir(cmd *cobra.Command) (string, error) {
	flag := cmd.Flag("dir")
	if flag.Changed {
		return filepath.Abs(flag.Value.String())
	}
	was, err := service.Native().Installed()
	return cmp.Or(was.Dir, flag.Value.String()), err
}

func describeShim(cmd *cobra.Command) (s service.Shim, err error) {
	was, err := service.Native().Installed()
	if err != nil {
		return s, err
	}
	dir, err := serviceDir(cmd)
	if err != nil {
		return s, err
	}
	config := cmd.Flag("config").Value.String()
	s.Writes, err = minionshim.MinionDirs(cmd.Context(), dir)
	if err != nil {
		return s, err
	}
	var err1, err2, err3 error
	s.Program, err1 = ownProgram()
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
