package bridge

import (
	"bufio"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/internal/bus"
	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/salt"
)

// targetsPerEntry keeps an entry within NATS's limit, whatever the ids.
const targetsPerEntry = 2000

// expected is whom the master expects to return a job.
type expected struct {
	jid     string
	minions []string
}

// readEvents listens to the master's event bus.
func (b *bridge) readEvents(ctx context.Context) {
	retry.Every(ctx, 250*time.Millisecond, func() {
		err := b.readEventsOnce(ctx)
		b.health.set(checkEvents, fault.New("start salt-master; "+userHint, "listen to the master's events: %w", err))
	})
}

func (b *bridge) dialBus(addr string) (net.Conn, error) {
	return (&net.Dialer{Timeout: 5 * time.Second}).DialContext(b.life, b.master.Config().EventNetwork, addr)
}

func (b *bridge) readEventsOnce(ctx context.Context) error {
	conn, err := b.dialBus(b.master.Config().EventAddr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// The master may have started empty, which deletes nobody.
	b.keys.update(func() { b.keys.recheck = true })
	b.batches.forget() // it may be of another release
	b.health.set(checkEvents, nil)
	for r := bufio.NewReader(conn); ; {
		event, err := salt.ReadEvent(r)
		if err != nil {
			return err
		}
		b.batches.saw(event)
		b.takeEvent(event)
	}
}

func (b *bridge) takeEvent(event salt.Event) {
	isJob := strings.HasPrefix(event.Tag, "salt/job/") && strings.HasSuffix(event.Tag, "/new") && strings.Count(event.Tag, "/") == 3
	if event.Tag != "salt/key" && !isJob {
		return
	}
	data, _ := salt.ParseMap(event.Data)
	if !isJob {
		if act := data.Get("act").Text(); act == "delete" || act == "reject" || act == "rejected" {
			b.keyDeleted(data.Get("id").Text())
		}
		return
	}
	job := expected{jid: data.Get("jid").Text()}
	for item := range data.Get("minions").Items() {
		if b.roster.ActiveKey(b.minion(item.Text())) != nil { // not those that connect directly
			job.minions = append(job.minions, item.Text())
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
				_ = b.record(ctx, bus.TargetsEntry, job.jid, bus.LedgerEntry{Minions: minions}) // fails only as the bridge ends
			}
		}
	}
}
