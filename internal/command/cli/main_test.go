package cli

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
)

// demo is a program with a flag of each kind.
func demo() *cobra.Command {
	show := &cobra.Command{Use: "show", Args: cobra.NoArgs}
	dir := show.Flags().String("dir", "default", "`directory`")
	var urls []string
	Strings(show, &urls, "url", "", address.CheckHost)
	plain := show.Flags().Bool("plain-http", false, "")
	force := show.Flags().Bool("force", false, "")
	CommandLineOnly(show, "force")
	var ttl time.Duration
	Duration(show, &ttl, "ttl", time.Hour, "")
	token := Secret(show, "token", "")
	show.RunE = func(*cobra.Command, []string) error {
		secret, err := token()
		fmt.Printf("dir=%s url=%v plain=%t force=%t ttl=%s token=%q\n", *dir, urls, *plain, *force, ttl, secret)
		slog.Debug("shown")
		return err
	}

	fail := &cobra.Command{Use: "fail", RunE: func(*cobra.Command, []string) error { return fault.New("mend it", "one\ntwo \x1b[2J") }}
	fail.Example = "  demo group fail --uses 1"
	fail.Flags().Int("uses", 0, "")
	_ = fail.MarkFlagRequired("uses")
	root, group := &cobra.Command{Use: "demo"}, &cobra.Command{Use: "group"}
	group.AddCommand(fail)
	open := &cobra.Command{Use: "open FILE", Args: cobra.ExactArgs(1), Example: "  demo open notes", Run: func(*cobra.Command, []string) {}}
	root.AddCommand(show, open, group)
	return root
}

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"demo": func() {
		status := Main(demo)
		fmt.Println("status", status)
		os.Exit(status)
	}})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		return nil
	}})
}
