package main

import (
	"cmp"
	"context"
	"sync"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/cmd/saltgate/internal/page"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func pageFlags(cmd *cobra.Command, listen string) func() (page.Access, error) {
	var a page.Access
	flags := cmd.Flags()
	cli.Address(cmd, &a.Listen, "page-listen", listen, "`address` of the status page; beyond loopback it needs --page-password")
	flags.StringVar(&a.User, "page-user", "admin", "`name` in the page's login")
	password := cli.Secret(cmd, "page-password", "`password` of the page's login, of at least 12 characters")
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
		Example: "  saltgate page\n  saltgate page --page-listen :4680 --page-password-file pw --page-cert page.pem",
	}
	o, site := consoleFlags(cmd), pageFlags(cmd, "127.0.0.1:4680")
	var access page.Access
	return daemonCommand(cmd, func() (err error) {
		access, err = site()
		return err
	}, func(ctx context.Context, life daemon.Life) error {
		keeper, err := o.identity()
		if err != nil {
			return err
		}
		stop, err := startPage(ctx, life, access, keeper, o.natsURLs(keeper))
		if err != nil {
			return err
		}
		defer stop()
		life.Ready()
		<-ctx.Done()
		return nil
	})
}

// startPage serves what an admin sees, until stop.
func startPage(
	ctx context.Context, life daemon.Life, access page.Access, keeper *enrol.Keeper, natsURLs []string,
) (stop func(), err error) {
	watch := admin.NewWatch(keeper, natsURLs)
	site := page.New(watch)
	secure, err := access.TLS(keeper.Log)
	if err != nil {
		return nil, err
	}
	stopServing, err := life.Serve(ctx, access.Listen, secure, access.Guard(site, keeper.Log))
	if err != nil {
		return nil, fault.WithHint(err, "pass a free address as --page-listen")
	}
	keeper.Log.Info("the status page is served", "url", access.URL())
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	for _, work := range []func(context.Context){keeper.Run, watch.Run, site.Run} {
		workers.Go(func() { work(ctx) })
	}
	return func() {
		stopServing()
		cancel()
		workers.Wait()
	}, nil
}
