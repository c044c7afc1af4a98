package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// quotaValues is what the flags of the quotas say.
type quotaValues map[record.Quota]*uint32

func flagOf(quota record.Quota) string { return "max-" + string(quota) }

func quotaFlags(cmd *cobra.Command) quotaValues {
	values, first := quotaValues{}, record.Quotas{}.OrDefaults()
	add := func(quota record.Quota, help string, atFirst int64) {
		values[quota] = cmd.Flags().Uint32(flagOf(quota), 0, fmt.Sprintf("%s (at first %d)", help, atFirst))
	}
	add(record.MinionsQuota, "`number` of minions that may be enrolled", int64(first.Minions))
	add(record.ConnectionsQuota, "`number` of shims that may be connected", int64(first.Connections))
	add(record.EnrolmentsQuota, "`number` of enrolments a second", int64(first.Enrolments))
	add(record.JobsQuota, "`number` of jobs a second", int64(first.Jobs))
	add(record.RequestsQuota, "`number` of its minions' requests a second, at each gateway", int64(first.Requests))
	add(record.InFlightQuota, "`size` of the jobs that have not expired", first.InFlight>>20)
	add(record.StoredQuota, "`size` of the fleet's grains, mine and verdicts", first.Stored>>20)
	add(record.MessagesQuota, "`number` of messages a second that its bridges may send unasked", int64(first.Messages))
	return values
}

func (v quotaValues) names() (flags []string) {
	for quota := range v {
		flags = append(flags, flagOf(quota))
	}
	return flags
}

func (v quotaValues) read(cmd *cobra.Command) (record.Quotas, error) {
	for quota, value := range v {
		if cmd.Flags().Changed(flagOf(quota)) && *value == 0 {
			return record.Quotas{}, fault.New("to stop a fleet, run `saltgate fleets suspend`", "--%s must be 1 or more", flagOf(quota))
		}
	}
	return record.Quotas{
		Minions: int(*v[record.MinionsQuota]), Connections: int(*v[record.ConnectionsQuota]),
		Enrolments: int(*v[record.EnrolmentsQuota]), Jobs: int(*v[record.JobsQuota]),
		Requests: int(*v[record.RequestsQuota]), Messages: int(*v[record.MessagesQuota]),
		InFlight: int64(*v[record.InFlightQuota]) << 20, Stored: int64(*v[record.StoredQuota]) << 20,
	}, nil
}

type fleetUsage struct {
	caapi.Fleet
	Used admin.Usage `json:"used"`
}

func showUsage(w io.Writer, asJSON bool, f fleetUsage) error {
	err := cli.List(w, asJSON, []fleetUsage{f}, fleetColumns(), func(f fleetUsage) []string { return fleetRow(f.Fleet) })
	if err != nil || asJSON {
		return err
	}
	rate := func(n float64) string { return fmt.Sprintf("%.2f", n) }
	mib := func(bytes int64) string { return fmt.Sprintf("%.1f", float64(bytes)/(1<<20)) }
	messages := rate(f.Used.Messages)
	if f.ShutOut {
		messages = "shut out"
	}
	fmt.Fprintln(w)
	return cli.Table(w, [][]string{
		{"QUOTA", "USED", "LIMIT"},
		{string(record.MinionsQuota), strconv.Itoa(f.Used.Minions), strconv.Itoa(f.Quotas.Minions)},
		{string(record.ConnectionsQuota), strconv.Itoa(f.Used.Connections), strconv.Itoa(f.Quotas.Connections)},
		{string(record.EnrolmentsQuota), rate(f.Used.Enrolments), strconv.Itoa(f.Quotas.Enrolments)},
		{string(record.JobsQuota), rate(f.Used.Jobs), strconv.Itoa(f.Quotas.Jobs)},
		{string(record.RequestsQuota), rate(f.Used.Requests), strconv.Itoa(f.Quotas.Requests)},
		{string(record.InFlightQuota), mib(f.Used.InFlight), fmt.Sprint(f.Quotas.InFlight >> 20)},
		{string(record.StoredQuota), mib(f.Used.Stored), fmt.Sprint(f.Quotas.Stored >> 20)},
		{string(record.MessagesQuota), messages, strconv.Itoa(f.Quotas.Messages)},
		{"history-mib", mib(f.Used.History), fmt.Sprint(f.HistoryBytes >> 20)},
	})
}
