// Command saltgate runs and administers the centre: gateways, bridges and the CA.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
)

// Each part has a directory of its own under the CA's.
const defaultDir = "/var/lib/saltgate"

func main() { os.Exit(cli.Main(program)) }

func program() *cobra.Command {
	root := &cobra.Command{
		Use:   "saltgate",
		Short: "Run stock Salt through any HTTP load balancer",
		Long: `Saltgate runs stock Salt through any HTTP load balancer.

Every flag can also be set as SALTGATE_FLAG_NAME, or in the YAML file of --config.`,
		Example: `  saltgate up --url https://salt.example.com --master-config /etc/salt
  saltgate ca token`,
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Run:", upCommand(), gatewayCommand(), bridgeCommand(), natsCommand())
	group("Watch:", statusCommand(), minionsCommand(), jobsCommand(), eventsCommand(), pageCommand(), doctorCommand(), benchCommand())
	group(
		"Manage:", caCommand(), fleetsCommand(), loginCommand(), rekeyCommand(), masterCommand(), cordonCommand(true), cordonCommand(false),
		backupCommand(), restoreBackupCommand(),
	)
	return root
}
