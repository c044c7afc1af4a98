package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Stream is the name of a JetStream stream.
type Stream string

// The streams. The first three are the CA's.
const (
	RosterStream   Stream = "SG_ROSTER"
	PrivateStream  Stream = "SG_CA"
	AuditStream    Stream = "SG_AUDIT"
	JobStream      Stream = "SG_JOBS"
	PieceStream    Stream = "SG_PIECES"
	PresenceStream Stream = "SG_PRESENCE"
	FactsStream    Stream = "SG_FACTS"
	LedgerStream   Stream = "SG_LEDGER"
)

// MaxJobExpiry is the longest that a job may wait.
const MaxJobExpiry = 7 * 24 * time.Hour

// AuditKept is how many audit records of each action NATS keeps.
const AuditKept = 500_000

func streams() []jetstream.StreamConfig {
	// A full job stream refuses new jobs, loudly, rather than drop waiting ones.
	queue := func(name Stream, subject string, size int64) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: string(name), Subjects: []string{subject}, AllowMsgTTL: true, AllowDirect: name == PieceStream,
			MaxAge: MaxJobExpiry + time.Hour, MaxBytes: size, Discard: jetstream.DiscardNew,
		}
	}
	table := func(name Stream, subject string, age time.Duration) jetstream.StreamConfig {
		return jetstream.StreamConfig{Name: string(name), Subjects: []string{subject}, MaxMsgsPerSubject: 1, MaxAge: age}
	}
	// Bounded, so that no gateway or bridge can take the disk from the roster.
	presence, facts := table(PresenceStream, "sg.presence.>", 30*24*time.Hour), table(FactsStream, "sg.facts.>", 0)
	presence.MaxBytes, presence.MaxMsgSize, facts.MaxBytes = 128<<20, 16<<10, 1<<30
	facts.Discard = jetstream.DiscardNew // or a full stream would silently forget the quietest minions
	roster, private := table(RosterStream, "sg.roster.>", 0), table(PrivateStream, "sg.ca.>", 0)
	roster.AllowMsgTTL, private.AllowMsgTTL = true, true // for the last record of what is forgotten
	return []jetstream.StreamConfig{
		roster, private,
		// A subject for each action, so a flood of refusals evicts only refusals.
		{Name: string(AuditStream), Subjects: []string{"sg.audit.*"}, MaxMsgsPerSubject: AuditKept},
		queue(JobStream, Jobs(Any), 256<<20),
		queue(PieceStream, "sg.pieces.>", 1<<30),
		presence, facts,
		{Name: string(LedgerStream), Subjects: []string{"sg.ledger.>"}, MaxAge: 2 * MaxJobExpiry, MaxBytes: 512 << 20},
	}
}

// CreateStreams makes the streams what this release needs. With replicas 0 it
// keeps three copies on a cluster, and one otherwise.
func (c *Conn) CreateStreams(ctx context.Context, replicas int) error {
	return c.create(ctx, replicas, streams()...)
}

func (c *Conn) create(ctx context.Context, replicas int, configs ...jetstream.StreamConfig) error {
	if replicas == 0 {
		replicas = 1
		if c.ConnectedClusterName() != "" {
			replicas = 3
		}
	}
	for _, config := range configs {
		config.Replicas, config.Metadata = replicas, map[string]string{"saltgate_format": fmt.Sprint(Format)}
		if subject := config.Subjects[0]; Intake(subject) != subject {
			config.Subjects = []string{Intake(subject)}
			config.SubjectTransform = &jetstream.SubjectTransformConfig{Source: intakePrefix + ">", Destination: ">"}
		}
		if config.Name == string(PresenceStream) {
			if err := c.preparePresence(ctx, &config); err != nil {
				return fault.New("write a stock NATS's file again with `saltgate ca nats-config`", "move stream %s: %w", config.Name, err)
			}
		}
		// Only silence is tried again: a request is lost with a connection that breaks.
		var answer error
		err := persist(ctx, func(ctx context.Context) error {
			_, answer = c.js.CreateOrUpdateStream(ctx, config)
			if _, answered := errors.AsType[*jetstream.APIError](answer); answered {
				return nil
			}
			return answer
		})
		err = cmp.Or(err, answer)
		if err != nil {
			return fault.New("NATS needs a file from `saltgate ca nats-config`, room on its disk, and as many nodes as --nats-replicas",
				"create stream %s: %w", config.Name, err)
		}
	}
	return nil
}
