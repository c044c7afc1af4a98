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
		Example: "  saltgate-shim setup --token sg1_...",
	}
	root.AddCommand(setupCommand(), joinCommand(), runCommand(), serviceCommand(), upgradeCommand(), statusCommand(), outboxCommand(),
		doctorCommand(), rekeyCommand(), leaveCommand(), resetCommand())
	return root
}

// system is what differs between systems. All but dir are shell commands.
type system struct{ dir, restartMinion, killMinion, enableMinion string }

func defaults() system {
	switch runtime.GOOS {
	case "windows":
		return system{dir: filepath.Join(os.Getenv("ProgramData"), "Saltgate"), restartMinion: "net stop salt-minion & net start salt-minion"}
	case "darwin":
		return system{dir: "/Library/Application Support/Saltgate", restartMinion: "launchctl kickstart -k system/com.saltstack.salt.minion"}
	}
	minion := minionshim.MinionService()
	return system{"/var/lib/saltgate-shim", "systemctl restart " + minion, "systemctl kill -s KILL " + minion, "systemctl enable " + minion}
}

// ownProgram returns this program's file, and no link to it.
func ownProgram() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func dirFlag(cmd *cobra.Command, p *string) {
	cmd.Flags().StringVar(p, "dir", defaults().dir, "`directory` that holds the shim's identity and outbox")
}
