package natsd_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

// site is a cluster that can be stopped, and started again on the same directories.
type site struct {
	t       *testing.T
	ca      *testca.CA
	nodes   []natsd.Stock
	files   []string
	running []*server.Server
}

func newSite(t *testing.T, size int) *site {
	s := &site{t: t, ca: testca.New(t), files: make([]string, size), running: make([]*server.Server, size)}
	addresses := freeAddresses(t, 2*size)
	for i := range size {
		node := natsd.Stock{Name: fmt.Sprint("n", i), Listen: addresses[i], StoreDir: t.TempDir()}
		node.Identity = testca.Save(t, s.ca.Issue(t, natsName))
		if size > 1 {
			node.ClusterListen, node.Routes, node.RouteSecret = addresses[size+i], addresses[size:], "secret"
		}
		s.nodes = append(s.nodes, node)
	}
	return s
}

// start runs a node from a file that is newly written.
func (s *site) start(i int) {
	s.files[i] = writeFile(s.t, s.nodes[i])
	s.running[i] = startFile(s.t, s.files[i])
}

func (s *site) addr(i int) net.Addr { return s.running[i].Addr() }

// startEarlier runs every node from a file of the earlier form, and logs in as that release's CA.
func (s *site) startEarlier() jetstream.JetStream {
	for i, node := range s.nodes {
		var text strings.Builder
		check(s.t, template.Must(template.ParseFiles("testdata/earlier.conf")).Execute(&text, node))
		s.files[i] = filepath.Join(s.t.TempDir(), "earlier.conf")
		check(s.t, os.WriteFile(s.files[i], []byte(text.String()), 0o600))
		s.running[i] = startFile(s.t, s.files[i])
	}
	cred := s.ca.Issue(s.t, caName)
	leaf := testca.Leaf(caName, time.Now(), time.Hour)
	leaf.URIs = append(leaf.URIs, &url.URL{Scheme: "saltgate", Host: "ca", Path: "/_"})
	cred.Chain = s.ca.Chain(s.t, leaf, cred.Key.Public())
	return s.jetStream(cred)
}

func (s *site) jetStream(cred *identity.Credential) jetstream.JetStream {
	js, err := jetstream.New(connect(s.t, cred, s.addr(len(s.nodes)-1)).Conn)
	check(s.t, err)
	return js
}

// owner logs in under the new files, with no limits.
func (s *site) owner() jetstream.JetStream {
	login, err := accounts.LoginWith(caName, bus.Permissions{Publish: []string{">"}, Subscribe: []string{">"}}, time.Now().Add(time.Hour))
	check(s.t, err)
	return s.jetStream(s.ca.Issue(s.t, caName).WithLogin(login))
}

func (s *site) migration(i int) natsd.Migration {
	return natsd.Migration{File: s.files[i], Self: testca.Source(s.ca.Issue(s.t, natsName)), Log: quiet, Patience: patience}
}

// briefly is eventually for a request that a cluster may drop while it elects a leader.
func briefly(t *testing.T, f func(context.Context) error) {
	t.Helper()
	eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		return f(ctx)
	})
}

func makeStream(t *testing.T, js jetstream.JetStream, config jetstream.StreamConfig) {
	config.Subjects = []string{config.Name + ".*"}
	briefly(t, func(ctx context.Context) error {
		_, err := js.CreateStream(ctx, config)
		return err
	})
}

func publish(t *testing.T, js jetstream.JetStream, subject string, size int) {
	data, id := make([]byte, size), rand.Text()
	rand.Read(data)
	briefly(t, func(ctx context.Context) error {
		_, err := js.Publish(ctx, subject, data, jetstream.WithMsgID(id))
		return err
	})
}

type streamContent struct {
	config      jetstream.StreamConfig
	first, last uint64
	messages    []string
}

func contentOf(t *testing.T, js jetstream.JetStream, name string) streamContent {
	var stream jetstream.Stream
	briefly(t, func(ctx context.Context) (err error) {
		stream, err = js.Stream(ctx, name)
		return err
	})
	info := stream.CachedInfo()
	c := streamContent{config: info.Config, first: info.State.FirstSeq, last: info.State.LastSeq}
	for seq := max(c.first, 1); seq <= c.last; seq++ {
		briefly(t, func(ctx context.Context) error {
			m, err := stream.GetMsg(ctx, seq)
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return nil
			}
			if err == nil {
				c.messages = append(c.messages, fmt.Sprint(m.Sequence, m.Subject, m.Time.UnixNano(), m.Header, sha256.Sum256(m.Data)))
			}
			return err
		})
	}
	return c
}

func (s *site) awaitMessages(count uint64, nodes ...*server.Server) {
	s.t.Helper()
	eventually(s.t, func() error {
		for _, node := range nodes {
			if info, err := node.Jsz(nil); err != nil || info.Messages < count {
				return errors.Join(fmt.Errorf("%s has %d of %d messages", node.Name(), info.Messages, count), err)
			}
		}
		return nil
	})
}

func (s *site) sumOfOldFiles() string {
	sum := sha256.New()
	for _, node := range s.nodes {
		files := os.DirFS(filepath.Join(node.StoreDir, "jetstream", "$G"))
		check(s.t, fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
			data, _ := fs.ReadFile(files, name) // a directory gives nothing
			fmt.Fprintln(sum, name, sha256.Sum256(data))
			return err
		}))
	}
	return string(sum.Sum(nil))
}

// onLog calls a function with each line of a log.
type onLog func()

func (f onLog) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

func TestAClusterOfAnEarlierReleaseKeepsItsStreams(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	old := s.startEarlier()
	makeStream(t, old, jetstream.StreamConfig{Name: "LOG", Replicas: 3, MaxAge: time.Hour, MaxBytes: 1 << 30, AllowMsgTTL: true})
	makeStream(t, old, jetstream.StreamConfig{Name: "TABLE", Replicas: 3, MaxMsgsPerSubject: 1})
	makeStream(t, old, jetstream.StreamConfig{Name: "PURGED", Replicas: 3})
	makeStream(t, old, jetstream.StreamConfig{Name: "UNUSED", Replicas: 3})
	for i := range 12 {
		publish(t, old, "LOG.x", 900<<10)
		publish(t, old, fmt.Sprint("TABLE.", min(i, 2)), 10)
	}
	publish(t, old, "PURGED.x", 10)
	briefly(t, func(ctx context.Context) error {
		purged, err := old.Stream(ctx, "PURGED")
		if err != nil {
			return err
		}
		return purged.Purge(ctx)
	})
	s.awaitMessages(15, s.running...)
	stop(s.running[0])
	publish(t, old, "LOG.missed", 10) // by the node that goes first
	makeStream(t, old, jetstream.StreamConfig{Name: "SINGLE", Replicas: 1})
	publish(t, old, "SINGLE.x", 10)
	want := map[string]streamContent{}
	for _, name := range []string{"LOG", "TABLE", "PURGED", "UNUSED", "SINGLE"} {
		want[name] = contentOf(t, old, name)
	}
	stop(s.running...)
	oldFiles := s.sumOfOldFiles()

	for i := range s.nodes {
		s.start(i)
	}
	theCA := connect(t, s.ca.Issue(t, caName), s.addr(0))
	caWaits := func(why string) {
		t.Helper()
		briefly(t, func(ctx context.Context) error {
			err := natsd.CheckMigrated(ctx, theCA, "sg.ca.mark", true)
			if err == nil {
				t.Fatalf("the CA goes ahead, though %s", why)
			}
			if !strings.Contains(err.Error(), why) {
				return err
			}
			return nil
		})
	}
	caWaits("not every node has handed over")

	// The first node stops after one stream, before it has noted that.
	crashing, crash := context.WithCancel(t.Context())
	first := s.migration(0)
	first.Log = slog.New(slog.NewTextHandler(onLog(crash), nil))
	if err := first.Run(crashing); err == nil {
		t.Fatal("it did not stop")
	}
	caWaits("node n0 is copying")
	for i := range s.nodes {
		check(t, s.migration(i).Run(t.Context()))
		if i < 2 {
			caWaits("not every node has handed over")
		}
	}
	briefly(t, func(ctx context.Context) error { return natsd.CheckMigrated(ctx, theCA, "sg.ca.mark", true) })

	now := s.owner()
	for name, want := range want {
		if got := contentOf(t, now, name); !reflect.DeepEqual(got, want) {
			t.Errorf("%s is\n%+v, want\n%+v", name, got, want)
		}
	}
	s.awaitMessages(16, s.running...)
	if s.sumOfOldFiles() != oldFiles {
		t.Error("the old files have changed")
	}

	// What the CA does to the streams from now on stays.
	briefly(t, func(ctx context.Context) error {
		err := now.DeleteStream(ctx, "LOG")
		if errors.Is(err, jetstream.ErrStreamNotFound) { // only the answer to an earlier try was lost
			return nil
		}
		return err
	})
	check(t, s.migration(1).Run(t.Context()))
	supply(t, s.ca, s.addr(0), 2)
	eventually(t, func() error { return tryLogIn(t, s.ca.Issue(t, gatewayName), s.addr(1)) })
	check(t, s.migration(1).Run(t.Context()))
	briefly(t, func(ctx context.Context) error {
		_, err := now.Stream(ctx, "LOG")
		if err == nil {
			t.Fatal("a repeat has brought a deleted stream back")
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		return err
	})
}

func TestALoneServerSaysWhyItCannotMigrate(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	old := s.startEarlier()
	makeStream(t, old, jetstream.StreamConfig{Name: "LOG"})
	publish(t, old, "LOG.x", 10)
	refused := func(why string) {
		t.Helper()
		if err := s.migration(0).Run(t.Context()); err == nil || !strings.Contains(err.Error(), why) || fault.Hint(err) == "" {
			t.Errorf("got %v, want %q and a hint", err, why)
		}
	}
	refused("is from an earlier release")
	stop(s.running...)

	s.start(0)
	text, err := os.ReadFile(s.files[0])
	check(t, err)
	_, login, _ := strings.Cut(string(text), "# migration login: ")
	migrator := s.ca.Issue(t, natsName).WithLogin(strings.TrimSpace(login))
	check(t, tryLogIn(t, migrator, s.addr(0)))
	supply(t, s.ca, s.addr(0), 2)
	awaitRefusal(t, migrator, s.addr(0))
	refused("without this node's old streams")
}

func TestAMigrationOutlastsTheLossOfEveryNodeHalfWayThroughAStream(t *testing.T) {
	if os.Getenv("SALTGATE_E2E_LONG") == "" {
		t.Skip("it is long; `make compat` runs it, as does SALTGATE_E2E_LONG=1")
	}
	t.Parallel()
	s := newSite(t, 3)
	old := s.startEarlier()
	makeStream(t, old, jetstream.StreamConfig{Name: "LOG", Replicas: 3})
	const count = 40
	for range count {
		publish(t, old, "LOG.x", 900<<10)
	}
	want := contentOf(t, old, "LOG")
	s.awaitMessages(count, s.running...)
	stop(s.running...)

	for i := range s.nodes {
		s.start(i)
	}
	crashing, crash := context.WithCancel(t.Context())
	defer crash()
	first, ended := s.migration(0), make(chan error, 1)
	go func() { ended <- first.Run(crashing) }()
	retry.Until(t.Context(), time.Millisecond, func() bool {
		info, err := s.running[0].Varz(nil)
		return err != nil || info.InBytes > 2<<20 || len(ended) > 0
	})
	crash()
	if err := <-ended; err == nil {
		t.Fatal("it was not interrupted")
	}
	stop(s.running...)

	for i := range s.nodes {
		s.start(i)
	}
	for i := range s.nodes {
		check(t, s.migration(i).Run(t.Context()))
	}
	if got := contentOf(t, s.owner(), "LOG"); !reflect.DeepEqual(got, want) {
		t.Errorf("it is\n%+v, want\n%+v", got, want)
	}
	s.awaitMessages(count, s.running...)
}
