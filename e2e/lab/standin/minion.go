package standin

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

const (
	maxJobs       = 1024
	rememberedIDs = 100
)

type minion struct {
	minionConfig
	log      *log.Logger
	verbose  bool
	wire     *salt.Minion
	grains   salt.Value
	patience time.Duration // with a sign-in; 0 is for ever
	quit     context.CancelCauseFunc
	session  atomic.Pointer[salt.Session]
	running  sync.Map // of jids

	// These belong to the goroutine that reads jobs.
	jobs   errgroup.Group
	jobKey salt.Key
	serial int64
	seen   []string
}

// startMinion signs in and fetches the pillar.
func startMinion(ctx context.Context, in invocation, patience time.Duration, quit context.CancelCauseFunc) (*minion, error) {
	conf, err := loadMinion(in.dir)
	if err != nil {
		return nil, err
	}
	if conf.Options.Text("master") == "" {
		return nil, errors.New("set master to one host")
	}
	key, err := ownKey(conf.PKIDir, "minion")
	if err != nil {
		return nil, err
	}
	m := &minion{minionConfig: conf, log: in.log, verbose: in.level == "info", patience: patience, quit: quit}
	m.wire = salt.NewMinion(key, salt.Algos{Enc: conf.Options.Text("encryption_algorithm"), Sig: conf.Options.Text("signing_algorithm")})
	m.grains = m.setting("grains").With("id", salt.Str(m.ID)).Pack()
	if err := m.signIn(ctx); err != nil {
		return nil, err
	}
	_, err = m.pillar(ctx)
	return m, err
}

func (m *minion) setting(key string) salt.Map {
	var node yaml.Node
	_ = m.Options.Decode(key, &node) // a node holds anything
	return mapOf(fromYAML(&node))
}

func runMinion(parent context.Context, in invocation) error {
	ctx, quit := context.WithCancelCause(parent)
	defer quit(nil)
	m, err := startMinion(ctx, in, 0, quit)
	if err != nil {
		return err
	}
	m.jobs.SetLimit(maxJobs)
	announce := sync.OnceFunc(func() { m.background(func() error { return m.announce(ctx) }) })
	for ; ctx.Err() == nil; pause(ctx, redial) {
		conn, err := zmtp.Dial(ctx, m.publishAddr(), zmtp.Sub, maxMessage)
		if err == nil {
			announce()
			m.listen(ctx, conn)
		}
	}
	return errors.Join(m.jobs.Wait(), context.Cause(ctx))
}

func (m *minion) background(work func() error) {
	m.jobs.Go(func() error {
		if err := work(); err != nil {
			m.log.Print(err)
		}
		return nil
	})
}

func (m *minion) announce(ctx context.Context) error {
	return errors.Join(m.updateMine(ctx),
		m.fire(ctx, "salt/minion/"+m.ID+"/start", salt.Str("Minion "+m.ID+" started at "+time.Now().Format(time.ANSIC))))
}

func (m *minion) listen(ctx context.Context, conn *zmtp.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for {
		frames, err := conn.Recv()
		if err != nil {
			return
		}
		job, err := m.openJob(ctx, frames[len(frames)-1])
		if err != nil {
			m.log.Printf("ignoring a job: %v", err)
			continue
		}
		jid := job.Get("jid").Text()
		if jid == "" || !matches(job.Get("tgt"), job.Get("tgt_type").Text(), m.ID, m.grains) || slices.Contains(m.seen, jid) {
			continue
		}
		if m.Options.Bool("standin_hangs", false) { // a test's own setting
			continue
		}
		if job.Get("fun").Text() == "standin.stall" { // a test's own function
			awaitFile(ctx, argumentsOf(job).get(0, "path").Text())
			continue
		}
		m.seen = append(m.seen[max(0, len(m.seen)+1-rememberedIDs):], jid)
		if m.verbose {
			m.log.Printf("Executing command %s with jid %s", job.Get("fun").Text(), jid)
		}
		m.running.Store(jid, true)
		m.background(func() error {
			result := m.execute(ctx, job)
			m.running.Delete(jid)
			return m.sendReturn(ctx, append(result, stamp()))
		})
	}
}

func awaitFile(ctx context.Context, path string) {
	for ctx.Err() == nil {
		if _, err := os.Stat(path); err == nil {
			return
		}
		pause(ctx, 50*time.Millisecond)
	}
}

func (m *minion) openJob(ctx context.Context, frame []byte) (salt.Map, error) {
	key := m.session.Load().JobKey
	job, err := salt.OpenJob(key, frame)
	if errors.Is(err, salt.ErrWrongKey) && m.signIn(ctx) == nil {
		key = m.session.Load().JobKey
		job, err = salt.OpenJob(key, frame)
	}
	if err != nil {
		return nil, err
	}
	if key != m.jobKey {
		m.jobKey, m.serial = key, 0
	}
	if serial, ok := job.Get("serial").Int(); ok {
		if serial <= m.serial {
			return nil, errors.New("its serial is not above the last")
		}
		m.serial = serial
	}
	return job, nil
}

// execute runs a job, and returns the load of its return.
func (m *minion) execute(ctx context.Context, job salt.Map) salt.Map {
	fun, retcode := job.Get("fun").Text(), int64(0)
	v, err := m.call(ctx, fun, argumentsOf(job))
	if errors.Is(err, errNoFunction) {
		v, retcode = salt.Str("'"+fun+"' is not available."), 254
	} else if err != nil {
		v, retcode = salt.Str("The minion function caused an exception: "+err.Error()), 1
	}
	return merge(salt.Map{
		text("cmd", "_return"), field("success", salt.Bool(err == nil)), field("return", v), field("retcode", salt.Int(retcode)),
		field("jid", job.Get("jid")), text("fun", fun), field("fun_args", listOf(job.Get("arg"))),
	}, slices.DeleteFunc(slices.Clone(job), func(f salt.Field) bool { return f.Key != "user" && f.Key != "metadata" }))
}

// sendReturn waits the least of Salt's 5 to 10 seconds at each try.
func (m *minion) sendReturn(ctx context.Context, load salt.Map) error {
	timeout := time.Duration(cmp.Or(m.Options.Int("return_retry_timer"), 5)) * time.Second
	_, err := m.requestWithin(ctx, timeout, cmp.Or(m.Options.Int("return_retry_tries"), requestTries), load)
	return err
}
