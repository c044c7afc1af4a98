// Command saltgate-shim runs beside a stock salt-minion and is its way to the masters.
package main

import (
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/minionshim"
)

func main() { os.Exit(cli.Main(program)) }

func program() *cobra.Command {
	root := &cobra.Command{
		Use:   "saltgate-shim",
		Short: "Connect this host's salt-minion to Saltgate",
		Long: `Connect this host's salt-minion to Saltgate.

Every flag can also be set as SALTGATE_FLAG_NAME, or in the YAML file of --config.`,
		Example: "  saltgate-shim join --token sg1_...\n  saltgate-shim service install",
	}
	root.AddCommand(joinCommand(), runCommand(), serviceCommand(), statusCommand(), outboxCommand(),
		doctorCommand(), rekeyCommand(), leaveCommand(), resetCommand())
	return root
}

// system is what differs between systems.
type system struct{ dir, restartMinion string }

func defaults() system {
	switch runtime.GOOS {
	case "windows":
		return system{filepath.Join(os.Getenv("ProgramData"), "Saltgate"), "net stop salt-minion & net start salt-minion"}
	case "darwin":
		return system{"/Library/Application Support/Saltgate", "launchctl kickstart -k system/com.saltstack.salt.minion"}
	}
	return system{"/var/lib/saltgate-shim", "systemctl restart " + minionshim.MinionService()}
}

func dirFlag(cmd *cobra.Command, p *string) {
	cmd.Flags().StringVar(p, "dir", defaults().dir, "`directory` that holds the shim's identity and outbox")
}
