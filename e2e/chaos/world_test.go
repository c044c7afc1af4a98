package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/minionshim"
)

// region is everything that fails together. The third NATS node is in neither.
type region struct {
	url      string
	node     lab.Node
	balancer lab.HAProxy
	gateways []*lab.Gateway
	masters  []*lab.Master
}

type world struct {
	*lab.Lab
	plan
	ctx     context.Context
	nodes   []lab.Node
	regions []*region
	struck  map[string]int

	work      sync.WaitGroup
	returning atomic.Int64
	streamed  sync.Map // when each job in the stream was issued, by jid

	mu     sync.Mutex
	record record
}

func (w *world) note(change func(*record)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.record)
}

func newWorld(t *testing.T, l *lab.Lab, p plan) *world {
	w := &world{
		Lab: l, plan: p, ctx: t.Context(), struck: map[string]int{},
		regions: []*region{{url: l.URL}, {url: "https://" + l.Addr()}},
		record:  record{handed: map[pair][]time.Time{}, acked: map[pair]bool{}},
	}
	t.Cleanup(w.work.Wait)
	l.Admin("ca", "init", "--url", w.regions[0].url, "--url", w.regions[1].url)
	w.nodes = l.StartCluster()
	l.StartCA("--nats-url", lab.URLs(w.nodes, 2))
	l.Admin("ca", "fleet", "--job-expiry", p.expiry.String())
	for i, r := range w.regions {
		flags := []string{"--region", fmt.Sprint("region", i), "--nats-url", lab.URLs(w.nodes, i), "--drain", "3s"}
		gatewayFlags := flags
		if i == 0 { // one balancer ends TLS, and the other passes it through
			gatewayFlags = append(slices.Clone(flags), "--plain-http")
		}
		r.node, r.gateways = w.nodes[i], []*lab.Gateway{l.AddGateway(gatewayFlags...), l.AddGateway(gatewayFlags...)}
		r.balancer = l.StartHAProxy(r.url, r.gateways...)
		for range 2 - i {
			m := l.NewMaster(labtest.Fleet)
			l.Write(filepath.Join(m.Dir, "master.d", "log.conf"), "return_log: "+m.Dir+".returns\n")
			r.masters = append(r.masters, m.Start(flags...))
		}
	}
	w.watchStream()
	w.addMinions()
	w.awaitCalm()
	return w
}

// addMinions gives all one RSA key, as making hundreds would take minutes.
func (w *world) addMinions() {
	text, err := salt.NewRSAKey()
	w.Check(err)
	key, err := salt.ParsePrivateKey(text)
	w.Check(err)
	as, token := salt.NewMinion(key, salt.Algos{}), w.Token("--uses", fmt.Sprint(w.minions))
	for i := range w.minions {
		m := w.NewMinion(labtest.Fleet, fmt.Sprintf("m%03d", i), "")
		w.Write(filepath.Join(m.Dir, "pki", "minion.pub"), string(salt.PublicPEM(&key.PublicKey)))
		w.Write(filepath.Join(m.ShimDir, "salt-master.pem"), string(text))
		_, err := minionshim.Join(w.ctx, minionshim.JoinConfig{
			Dir:          m.ShimDir,
			Token:        token,
			ID:           m.ID,
			MinionConfig: m.Dir,
			SaltPython:   filepath.Join(m.Salt.Dir, "python3"),
			URLs:         []string{w.regions[i%2].url},
			Listen:       netip.MustParseAddrPort(fmt.Sprint("127.0.0.1:", m.Port)),
			Wait:         lab.Patience,
			Log:          slog.Default(),
		})
		w.Check(err)
		m.Shim.Start()
		w.work.Go(func() { (&minion{Minion: m, world: w, as: as}).run(w.ctx) })
	}
}

func (w *world) awaitNATS() {
	for _, node := range w.nodes {
		w.AwaitStatus(node.Health, http.StatusOK)
	}
}

// awaitCalm waits until every part is back, and no shim has work left.
func (w *world) awaitCalm() {
	w.awaitNATS()
	w.Settle()
	for _, m := range w.Minions {
		w.Until(m.ID+" has nothing left to do", func() error {
			s, err := minionshim.ReadStatus(m.ShimDir)
			return lab.Unless(err == nil && s.Connected && s.MinionConnected && s.WaitingJobs+s.OutboxMessages == 0, "%+v %v", s, err)
		})
	}
}

// settle judges the run once nothing more can happen in it.
func (w *world) settle() (j judgement) {
	w.awaitCalm()
	self, err := identity.Hold(filepath.Join(w.CADir, "admin"), identity.Admin)
	w.Check(err)
	console, err := admin.Open(w.ctx, self.Current().Addresses.NATS, &enrol.Keeper{Holder: self, Log: slog.Default()})
	w.Check(err)
	defer console.Close()
	// Returns and receipts may be under way, so only a late verdict is final.
	for deadline := time.Now().Add(w.expiry + 15*time.Second); ; time.Sleep(2 * time.Second) {
		late, busy := time.Now().After(deadline), w.returning.Load() > 0
		w.readVerdicts(console)
		w.note(func(r *record) {
			r.taken = w.readReturns()
			j = r.judge()
		})
		if late || !busy && len(j.violations) == 0 {
			return j
		}
	}
}

// watchStream notes every job that JetStream has, as a gateway would see it.
func (w *world) watchStream() {
	self, err := identity.Hold(w.Gateways[0].Dir, identity.Gateway)
	w.Check(err)
	conn, err := bus.Connect(w.ctx, self.Current().Addresses.NATS, self.Current, slog.New(slog.DiscardHandler))
	w.Check(err)
	w.work.Go(func() {
		defer conn.Close()
		conn.Tail(w.ctx, bus.Reader{Stream: bus.JobStream.Of(labtest.Fleet), Filter: bus.Jobs(bus.Any), Each: func(stored bus.Stored) {
			if m, err := bus.Decode[bus.JobMessage](stored.Data); err == nil && m.Job != nil {
				head, _ := message.PeekJob(*m.Job)
				w.streamed.Store(head.JID, head.Issued)
			}
		}})
	})
}

func (w *world) readVerdicts(console *admin.Remote) {
	for i := range w.record.jobs {
		j := &w.record.jobs[i]
		issued, queued := w.streamed.Load(j.jid)
		if !queued || !slices.ContainsFunc(j.targets, func(id string) bool { return j.verdicts[id] != "returned" }) {
			continue
		}
		j.queued, j.verdicts = true, map[string]string{}
		j.issued, _ = issued.(time.Time)
		told, _ := console.Ledger.Job(w.ctx, labtest.Fleet, j.jid) // a failure leaves no verdict, which is judged
		for _, v := range told.Minions {
			j.verdicts[v.ID] = string(v.Verdict)
		}
	}
}

func (w *world) readReturns() map[pair][]taking {
	taken := map[pair][]taking{}
	for _, m := range w.Masters {
		text, _ := os.ReadFile(m.Dir + ".returns") // it may have taken none
		for line := range strings.Lines(string(text)) {
			var at int64
			var p pair
			if _, err := fmt.Sscanf(line, "%d %q %q\n", &at, &p.minion, &p.jid); err == nil {
				taken[p] = append(taken[p], taking{m.ID, time.Unix(0, at)})
			}
		}
	}
	for _, takings := range taken {
		slices.SortFunc(takings, func(a, b taking) int { return a.at.Compare(b.at) })
	}
	return taken
}
