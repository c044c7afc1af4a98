package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/bridge"
	"github.com/saltgate/saltgate/bridge/saltext"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

func masterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "master", Short: "Change what Saltgate keeps on this host's salt-master",
		Example: "  saltgate master setup --master-config /etc/salt",
	}
	cmd.AddCommand(
		masterVerb("setup", "Add Saltgate's file and modules to master.d ahead of the master's start", func(dir string) (string, error) {
			return "The master takes it up at its next start.", withExtension(dir, saltext.Master.Setup)
		}),
		masterVerb("remove", "Take Saltgate's file and modules away; the bridge then leaves them out", func(dir string) (string, error) {
			return "Removed. Restart salt-master and salt-api, which then know only this master.", withExtension(dir, saltext.Master.Remove)
		}),
		masterVerb("release", "Free the master for another fleet or installation; its bridge must be stopped", func(dir string) (string, error) {
			return "Released. The master belongs to the next bridge that starts beside it.", bridge.Release(dir)
		}),
	)
	return cmd
}

func masterVerb(verb, short string, run func(configDir string) (done string, err error)) *cobra.Command {
	cmd := &cobra.Command{Use: verb, Short: short, Args: cobra.NoArgs, Example: "  saltgate master " + verb}
	dir := cmd.Flags().String("master-config", "/etc/salt", "`directory` of the configuration of this host's salt-master")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		done, err := run(*dir)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), done)
		}
		return err
	}
	return cmd
}

func withExtension(configDir string, do func(saltext.Master) error) error {
	conf, err := saltconf.LoadMaster(configDir)
	if err != nil {
		return err
	}
	return do(saltext.Master{ConfigDir: configDir, Master: &conf})
}
