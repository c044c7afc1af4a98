package bridge

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/record"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// targetsPerEntry keeps an entry within NATS's limit, whatever the ids.
const targetsPerEntry = 1000

// expected is whom the master expects to return a job.
type expected struct {
	jid      string
	minions  []string
	managers map[string]string // of those that are resources
}

// readEvents listens to the master's event bus.
//
// Salt 3008 drops a listener that is too far behind. No return is lost by that: a batch counts as taken only on the
// master's answer or on its own events, and the key directory is compared again.
func (b *bridge) readEvents(ctx context.Context) {
	retry.Every(ctx, 250*time.Millisecond, func() {
		started := b.master.Config().Started()
		err := b.readEventsOnce(ctx)
		b.health.set(checkEvents, fault.New("start salt-master, and run the bridge as root or as its user", "listen to the master's events: %w", err))
		if errors.Is(err, errBusClosed) && retry.Sleep(ctx, 100*time.Millisecond) && b.isStillRunning(started) {
			b.note("events were missed", fault.New("no return is lost; give the master's host more CPU", "the master dropped the bridge from its event bus"))
		}
	})
}

var errBusClosed = errors.New("the master closed the connection")

// isStillRunning reports whether the master that started at that time still has its event bus.
func (b *bridge) isStillRunning(started time.Time) bool {
	conn, err := b.dialBus()
	if err != nil {
		return false
	}
	conn.Close()
	return b.master.Config().Started().Equal(started)
}

func (b *bridge) dialBus() (net.Conn, error) {
	conf, dialer := b.master.Config(), net.Dialer{Timeout: 5 * time.Second}
	conn, err := dialer.DialContext(b.life, conf.EventNetwork, conf.EventAddr)
	if err != nil && conf.OtherEventAddr != "" {
		return dialer.DialContext(b.life, conf.EventNetwork, conf.OtherEventAddr)
	}
	return conn, err
}

func (b *bridge) readEventsOnce(ctx context.Context) error {
	conn, err := b.dialBus()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	b.keys.Recheck()
	b.batches.forget() // it may be of another release
	b.health.set(checkEvents, nil)
	for r := bufio.NewReader(conn); ; {
		event, err := salt.ReadEvent(r)
		if err != nil {
			return fmt.Errorf("%w: %w", errBusClosed, err)
		}
		b.batches.saw(event)
		b.takeEvent(event)
	}
}

func (b *bridge) takeEvent(event salt.Event) {
	isJob := strings.HasPrefix(event.Tag, "salt/job/") && strings.HasSuffix(event.Tag, "/new") && strings.Count(event.Tag, "/") == 3
	if event.Tag != "salt/key" && !isJob || !b.keys.HasMaster() {
		return
	}
	data, _ := salt.ParseMap(event.Data)
	if !isJob {
		if act := data.Get("act").Text(); act == "delete" || act == "reject" || act == "rejected" {
			b.keys.KeyEvent(data.Get("id").Text())
		}
		return
	}
	job := expected{jid: data.Get("jid").Text(), managers: map[string]string{}}
	for item := range data.Get("minions").Items() {
		id := item.Text()
		if b.roster.Member(b.minion(id)).State == record.Active { // not those that connect directly
			job.minions = append(job.minions, id)
		} else if manager := b.seeder.ManagerOf(id); manager != "" {
			job.minions, job.managers[id] = append(job.minions, id), manager
		}
	}
	if guard.CheckJID(job.jid) != nil {
		return
	}
	select {
	case b.targets <- job:
	default:
		b.note("job's targets not recorded", errors.New("NATS is behind, so `saltgate jobs` will go by the roster"), "jid", job.jid)
	}
}

func (b *bridge) storeTargets(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case job := <-b.targets:
			parts := slices.Collect(slices.Chunk(job.minions, targetsPerEntry))
			if len(parts) == 0 {
				parts = [][]string{nil}
			}
			for _, minions := range parts {
				entry := bus.LedgerEntry{Minions: minions, Managers: map[string]string{}}
				for _, id := range minions {
					if manager := job.managers[id]; manager != "" {
						entry.Managers[id] = manager
					}
				}
				_ = b.record(ctx, bus.TargetsEntry, job.jid, entry) // fails only as the bridge ends
			}
		}
	}
}
