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

// The CA's streams. Each fleet has some of its own too.
const (
	RosterStream  Stream = "SG_ROSTER"
	PrivateStream Stream = "SG_CA"
	AuditStream   Stream = "SG_AUDIT"
)

// MaxJobExpiry is the longest that a job may wait.
const MaxJobExpiry = 7 * 24 * time.Hour

// AuditKept is how many audit records of each action NATS keeps.
const AuditKept = 500_000

// CreateStreams makes the CA's streams what this release needs. With replicas 0 it keeps three copies on a cluster, and
// one otherwise.
func (c *Conn) CreateStreams(ctx context.Context, replicas int) error {
	// The last record of what is forgotten has a TTL. Each write names the one that it replaces, so NATS need remember its
	// id only while its writer may send it again.
	table := func(name Stream, subject string) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: string(name), Subjects: []string{subject}, MaxMsgsPerSubject: 1, AllowMsgTTL: true, Duplicates: Patience + 2*requestTimeout,
		}
	}
	roster := table(RosterStream, "sg.roster.>")
	roster.MaxConsumers = 1 << 20 // each fleet is kept to its rosterReaders
	// A subject for each action, so a flood of refusals evicts only refusals.
	audit := jetstream.StreamConfig{Name: string(AuditStream), Subjects: []string{"sg.audit.*"}, MaxMsgsPerSubject: AuditKept}
	return c.create(ctx, replicas, roster, table(PrivateStream, "sg.ca.>"), audit)
}

// completed returns config with what all streams have in common.
func (c *Conn) completed(config jetstream.StreamConfig, replicas int) jetstream.StreamConfig {
	config.Replicas = cmp.Or(replicas, 1)
	if c.ConnectedClusterName() != "" {
		config.Replicas = cmp.Or(replicas, 3)
		config.PersistMode = jetstream.DefaultPersistMode // its log flushes many writes at once anyway
	}
	config.Metadata = map[string]string{"saltgate_format": fmt.Sprint(Format)}
	config.ConsumerLimits.InactiveThreshold = consumerLife
	config.SubjectTransform = &jetstream.SubjectTransformConfig{Source: Intake(">"), Destination: ">"}
	var intakes []string
	for _, subject := range config.Subjects {
		intakes = append(intakes, Intake(subject))
	}
	config.Subjects = intakes
	return config
}

func (c *Conn) create(ctx context.Context, replicas int, configs ...jetstream.StreamConfig) error {
	for _, config := range configs {
		// Only silence is tried again: a request is lost with a connection that breaks.
		var answer error
		err := persist(ctx, func(ctx context.Context) error {
			_, answer = c.js.CreateOrUpdateStream(ctx, c.completed(config, replicas))
			if _, answered := errors.AsType[*jetstream.APIError](answer); answered {
				return nil
			}
			return answer
		})
		err = cmp.Or(err, answer)
		if err != nil {
			return fault.New(createHint, "create stream %s: %w", config.Name, err)
		}
	}
	return nil
}

const createHint = "NATS needs a file from `saltgate ca nats-config`, room on its disk, and as many nodes as --nats-replicas"

// LostNodes names the nodes of a cluster that the roster's leader has not heard from lately.
func (c *Conn) LostNodes(ctx context.Context) (names []string, err error) {
	if c.ConnectedClusterName() == "" {
		return nil, nil
	}
	info, err := c.streamInfo(ctx, RosterStream)
	if info == nil || info.Cluster == nil {
		return nil, err
	}
	for _, node := range info.Cluster.Replicas {
		if node.Offline || node.Active > AdvertLife {
			names = append(names, node.Name)
		}
	}
	return names, nil
}

// streamInfo returns nil if there is no such stream.
func (c *Conn) streamInfo(ctx context.Context, name Stream) (info *jetstream.StreamInfo, err error) {
	err = persist(ctx, func(ctx context.Context) error {
		stream, err := c.js.Stream(ctx, string(name))
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	return info, err
}
