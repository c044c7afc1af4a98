package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "events", Short: "Show what happens: joins, leaves, refusals, failovers and changes of health", Args: cobra.NoArgs,
		Long: `Show what happens: joins, leaves, refusals, failovers and changes of health.
The CA keeps each fleet's last 10,000 in memory. With --json, each is one line.`,
		Example: "  saltgate events --follow\n  saltgate events --follow --json --kind leave,refusal --fleet staging",
	}
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	var request admin.EventsRequest
	var kinds []string
	flags := cmd.Flags()
	flags.StringVar(&request.Fleet, "fleet", "", "only this `fleet`, and the centre")
	flags.StringVar(&request.ID, "id", "", "only the minion, master or gateway with this `id`")
	flags.IntVar(&request.Limit, "limit", 20, "`number` of past events, newest last")
	cli.Strings(cmd, &kinds, "kind", "only this `kind`: enrol, revoke, join, leave, failover, refusal or health", admin.CheckEventKind)
	follow := flags.BoolP("follow", "f", false, "go on until you stop it")
	cli.CommandLineOnly(cmd, "fleet", "id", "follow")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, kind := range kinds {
			request.Kinds = append(request.Kinds, admin.EventKind(kind))
		}
		r := eventReader{o, request, *asJSON}
		if request.Limit < 0 {
			return fault.New("pass --limit 0 or more", "a limit of %d shows nothing", request.Limit)
		}
		if err := r.begin(); err != nil || !*follow {
			return err
		}
		return r.follow(cmd.Context())
	}
	return cmd
}

type eventReader struct {
	*person
	request admin.EventsRequest
	asJSON  bool
}

// begin prints the past ones.
func (r *eventReader) begin() error {
	wanted := r.request.Limit
	r.request.Limit = max(wanted, 1) // 0 would mean the usual number
	events, err := ask(r.person, admin.ReadEvents, r.request)
	if err != nil {
		return err
	}
	r.request.Cursor, r.request.Limit = events.Cursor, pageSize
	return r.print(events.Items[:min(len(events.Items), wanted)])
}

// follow outlasts an outage, as that is when somebody is watching.
func (r *eventReader) follow(ctx context.Context) error {
	isCutOff := false
	for retry.Sleep(ctx, time.Second) {
		events, err := ask(r.person, admin.ReadEvents, r.request)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // it has been told to stop
		case errors.Is(err, caapi.ErrRefused):
			return err
		case err != nil && !isCutOff:
			slog.Warn("no events can be read; trying again", fault.Attr(err))
		case err == nil && isCutOff:
			slog.Info("events can be read again; a CA that has restarted has none from before")
		}
		isCutOff = err != nil
		r.request.Cursor = cmp.Or(events.Cursor, r.request.Cursor)
		if err := r.print(events.Items); err != nil {
			return err
		}
	}
	return nil
}

func (r *eventReader) print(events []admin.Event) error {
	out := r.cmd.OutOrStdout()
	for _, e := range events {
		if err := printEvent(out, e, r.asJSON); err != nil {
			return err
		}
	}
	return nil
}

func printEvent(w io.Writer, e admin.Event, asJSON bool) error {
	if asJSON {
		return cli.JSONLine(w, e)
	}
	line := fmt.Sprintf("%s  %-8s  %s: %s", cli.Time(e.Time), e.Kind, e.Subject(), e.Sentence())
	_, err := fmt.Fprintln(w, cli.Printable(strings.TrimSpace(line)))
	return err
}
