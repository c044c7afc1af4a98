package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/cmd/saltgate/internal/page"
	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

const defaultPage = "127.0.0.1:4680"

func pageFlags(cmd *cobra.Command, listen string) func() (page.Access, error) {
	var a page.Access
	flags := cmd.Flags()
	cli.Address(cmd, &a.Listen, "page-listen", listen, "`address` of the status page; beyond loopback it needs TLS")
	flags.StringVar(&a.User, "page-user", "admin", "`name` in the page's login")
	password := cli.Secret(cmd, "page-password", "`password` with which to see all fleets, beside \"page link\"; at least 12 characters")
	flags.StringVar(&a.Cert, "page-cert", "", "PEM `file` with the page's certificate, for HTTPS; read again when it changes")
	flags.StringVar(&a.Key, "page-key", "", "PEM `file` with the key of --page-cert (default: that file)")
	flags.BoolVar(&a.PlainHTTP, "page-plain-http", false, "serve the page beyond loopback with no TLS, for a proxy that adds it")
	return func() (_ page.Access, err error) {
		a.Password, err = password()
		return a, cmp.Or(err, a.Check())
	}
}

func pageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "page", Short: "Serve the read-only status page", Args: cobra.NoArgs,
		Example: "  saltgate page\n  saltgate page --page-listen :4680 --page-cert page.pem",
	}
	o, site := consoleFlags(cmd), pageFlags(cmd, defaultPage)
	cmd.AddCommand(pageLinkCommand())
	var access page.Access
	return daemonCommand(cmd, keepHeapTight, func() (err error) {
		access, err = site()
		return err
	}, func(ctx context.Context, life daemon.Life) error {
		keeper, err := o.admin()
		if err != nil {
			return err
		}
		watch := admin.Follow(ctx, o.natsURLs(keeper), keeper)
		defer watch.Close()
		stop, err := startPage(ctx, life, access, keeper, watch.Watch)
		if err != nil {
			return err
		}
		defer stop()
		life.Ready()
		_ = watch.Await(ctx, "", time.Minute) // the page shows why not
		watch.PrepareSummaries()
		debug.FreeOSMemory() // the first reading leaves much garbage
		<-ctx.Done()
		return nil
	})
}

func pageLinkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "link [URL]", Short: "Print a link that opens the status page with your rights", Args: cobra.MaximumNArgs(1),
		Example: "  saltgate page link\n  saltgate page link https://status.example.com --ttl 1h",
	}
	o := personFlags(cmd)
	var life time.Duration
	cli.Duration(cmd, &life, "ttl", 12*time.Hour, "time for which it is good")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		url := cmp.Or(strings.Join(args, ""), "http://"+defaultPage)
		if u, ok := address.ParseURL(url, "http", "https"); !ok || u.RawQuery+u.Fragment != "" {
			return fault.New("write it like https://status.example.com", "%.80q is not the URL of a page", url)
		}
		if life < time.Second || life > page.MaxLinkLife {
			return fault.New("pass a --ttl from 1s to 30d", "a link cannot be good for %s", life)
		}
		keeper, err := o.identity()
		if err != nil {
			return err
		}
		link, err := page.Link(url, keeper.Current(), life)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), link)
		}
		return err
	}
	return cmd
}

// startPage serves until stop.
func startPage(ctx context.Context, life daemon.Life, access page.Access, keeper *enrol.Keeper, watch *admin.Watch) (stop func(), err error) {
	site := page.NewPages(page.Installation{Watch: watch, CA: keeper.Client})
	guard := &page.Guard{Access: access, KeyOf: watch.KeyOf, Live: watch.HasRoster, PageOf: site.Of, Tally: tally.New(keeper.Log)}
	secure, err := access.TLS(keeper.Log)
	if err != nil {
		return nil, err
	}
	stopServing, err := life.Serve(ctx, access.Listen, secure, guard)
	if err != nil {
		return nil, fault.WithHint(err, "pass a free address as --page-listen")
	}
	keeper.Log.Info("the status page is served", "url", access.URL(), "hint", "`saltgate page link` prints a login")
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	for _, work := range []func(context.Context){keeper.Run, site.Run} {
		workers.Go(func() { work(ctx) })
	}
	return func() {
		stopServing()
		cancel()
		workers.Wait()
	}, nil
}
