package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/joinflags"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim"
)

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "join", Short: "Enrol this host, and point its minion at the shim", Args: cobra.NoArgs,
		Example: `  saltgate-shim join --token sg1_...
  saltgate-shim join --url https://salt.example.com --root FINGERPRINT          # a person accepts it
  saltgate-shim join --url https://salt.example.com --root FINGERPRINT --aws
  saltgate-shim join --url https://salt.example.com --root FINGERPRINT --adopt --dry-run`,
	}
	var j minionshim.JoinConfig
	complete, flags := joinFlags(cmd, &j), cmd.Flags()
	flags.StringVar(&j.ProxyID, "proxy-id", "", "`id` of the proxy minion to serve, as salt-proxy's --proxyid, in place of a minion")
	flags.BoolVar(&j.Adopt, "adopt", false, "move a running minion over, by the key that its master has accepted")
	cli.Duration(cmd, &j.Deadline, "deadline", 5*time.Minute, "time after which an adoption that has not worked is undone")
	flags.StringVar(&j.RestartCommand, "restart-command", defaults().restartMinion, "shell `command` that restarts the minion, for --adopt")
	dryRun := flags.Bool("dry-run", false, "only report what would get in the way of --adopt")
	asJSON := flags.Bool("json", false, "print the findings of --dry-run as JSON")
	cli.CommandLineOnly(cmd, "dry-run")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := complete(); err != nil {
			return err
		}
		if *dryRun {
			return survey(cmd, j, *asJSON)
		}
		joined, err := minionshim.Join(cmd.Context(), j)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s:\n  %s\nOr run the shim in the foreground:\n  %s\n",
				nextStep(joined), cli.Next("service", "install", "--dir", j.Dir), cli.Next("run", "--dir", j.Dir))
		}
		return err
	}
	return cmd
}

// joinFlags are those that join and setup share. Its result completes j, once they have been read.
func joinFlags(cmd *cobra.Command, j *minionshim.JoinConfig) (complete func() error) {
	flags := cmd.Flags()
	dirFlag(cmd, &j.Dir)
	token, tokenless := cli.Secret(cmd, "token", "`token` from \"saltgate ca token\"; not needed once enrolled"), joinflags.Add(cmd)
	flags.StringVar(&j.ID, "id", "", "minion `id` (default: the token's, the minion's own, or the host's name)")
	flags.StringVar(&j.Fleet, "fleet", "", "`fleet` to ask, for a pending request or an adoption (default \"default\")")
	flags.StringVar(&j.MinionConfig, "minion-config", minionshim.DefaultMinionConfig(), "`directory` of the minion's configuration")
	flags.StringVar(
		&j.SaltPython,
		"salt-python",
		"",
		"`file` of the Python that runs Salt (default: that of salt-minion on PATH, or of Salt's package)",
	)
	var listen string
	cli.Address(cmd, &listen, "listen", "127.0.0.1:4606", "loopback `address` for the minion's requests; jobs use the port below")
	cli.Strings(cmd, &j.URLs, "url", "`URL` of the gateways; with a token, the one to prefer, such as this region's", tunnel.CheckURL)
	network := joinflags.Network(cmd)
	cli.Duration(cmd, &j.Wait, "wait", 15*time.Second, "how long to keep trying; with a cloud's identity, 15m unless given")
	return func() (err error) {
		j.Listen, err = netip.ParseAddrPort(listen)
		if err != nil {
			return fault.New("write --listen like 127.0.0.1:4606", "%.60q is not an IP address and a port", listen)
		}
		j.Network, err = network()
		if err != nil {
			return err
		}
		var noToken, noProof error
		j.Token, noToken = token()
		j.Proof, noProof = tokenless.Proof()
		_, notEnrolled := identity.Load(j.Dir)
		if unusable := cmp.Or(noToken, noProof); unusable != nil && notEnrolled != nil {
			return unusable // once enrolled, the token's file may be gone
		}
		if j.Proof != nil && !flags.Changed("wait") {
			j.Wait = enrol.ProofWait
		}
		j.Root, j.Realm, j.Log = tokenless.Root, tokenless.Realm, slog.Default()
		return nil
	}
}

func nextStep(j minionshim.Joined) string {
	switch {
	case j.Pending != "":
		return pendingText(j) + "\nMeanwhile start the shim, and start or restart salt-minion"
	case !j.Deadline.IsZero():
		return fmt.Sprintf(
			"Enrolled as %q, on trial until %s. Start the shim, which moves the minion over and restarts it",
			j.ID, cli.Time(j.Deadline),
		)
	}
	return fmt.Sprintf("Joined as %q. Start the shim, and start or restart salt-minion", j.ID)
}

func pendingText(j minionshim.Joined) string {
	return fmt.Sprintf(
		"The request of %q is pending. Accept it with salt-key or `saltgate ca accept`, if they show this fingerprint:\n  %s\n"+
			"salt-key of Salt 3008 shows the same key as:\n  %s",
		j.ID, j.Pending, j.PendingOn3008,
	)
}

func survey(cmd *cobra.Command, j minionshim.JoinConfig, asJSON bool) error {
	if !j.Adopt {
		return fault.New("add --adopt", "only an adoption has a dry run")
	}
	findings, err := minionshim.Survey(cmd.Context(), j)
	if err != nil {
		return err
	}
	if asJSON || len(findings) > 0 {
		err = cli.List(cmd.OutOrStdout(), asJSON, findings, []string{"SETTING", "BLOCKS", "EFFECT"}, func(f minionshim.Finding) []string {
			return []string{f.Setting, map[bool]string{true: "yes", false: "no"}[f.Blocks], f.Effect}
		})
	}
	if slices.ContainsFunc(findings, func(f minionshim.Finding) bool { return f.Blocks }) {
		return fault.New("mend what blocks it, and try again", "the adoption would fail")
	}
	if !asJSON {
		fmt.Fprintln(cmd.OutOrStdout(), "A bridge confirms the minion's key, and nothing blocks the adoption.")
	}
	return err
}
