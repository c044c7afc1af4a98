package cli

import (
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/textfile"
)

const daemonMark = "daemon"

// Daemon marks a command that runs until it is stopped. It outlives SIGHUP, and its
// PreRunE must only check its settings, as `config check` and reloads call it too.
func Daemon(cmd *cobra.Command) {
	cmd.Annotations = map[string]string{daemonMark: "yes"}
	cmd.Flags().String(logFileFlag, "", "`file` for the log, in place of standard error; 10 MiB, and as much again in FILE.1")
}

func isDaemon(cmd *cobra.Command) bool { return cmd.Annotations[daemonMark] != "" }

func values(cmd *cobra.Command) map[string]string {
	all := map[string]string{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if settable(f) && f.Name != levelFlag {
			all[f.Name] = f.Value.String()
		}
		if strings.HasSuffix(f.Name, "password-file") || f.Name == "proxy-file" { // a new secret is a new setting
			secret, _ := textfile.Read(f.Value.String()) // the command's own check says why not
			all[f.Name] += string(secret)
		}
	})
	return all
}

// reloadOnHangUp takes up a new log level, and names what else has changed. It takes
// nothing from a file with any fault.
func (p Program) reloadOnHangUp(running *cobra.Command, level *slog.LevelVar) (stop func()) {
	hangUps, inUse := make(chan os.Signal, 1), values(running)
	signal.Notify(hangUps, syscall.SIGHUP)
	var listener sync.WaitGroup
	listener.Go(func() {
		for range hangUps {
			cmd, args, err := p.Commands().Find(os.Args[1:])
			if err == nil {
				err = try(cmd, args...)
			}
			if err != nil {
				slog.Error("the settings are not reloaded, and the old ones stay", fault.Attr(err))
				continue
			}
			next, _, _ := logSettings(cmd) // try has checked them
			level.Set(next)
			slog.Info("the settings are reloaded", levelFlag, next)
			changed := values(cmd)
			maps.DeleteFunc(changed, func(name, value string) bool { return inUse[name] == value })
			if len(changed) > 0 {
				slog.Warn("some settings wait for a restart", "settings", slices.Sorted(maps.Keys(changed)))
			}
		}
	})
	return func() {
		signal.Stop(hangUps)
		close(hangUps)
		listener.Wait()
	}
}
