package natsd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// loginLine starts the line of a node's file that has the login for a Migration, as the CA cannot give one yet.
	loginLine = "# migration login: "
	// migratedFile, in a node's store, says that the cluster has all that the node's old streams had.
	migratedFile = "migrated"
)

// Migration brings the streams that a node kept under the file of an earlier release into the main account, where the
// node cannot see them otherwise. It changes none of the old files, and can be repeated after a crash.
type Migration struct {
	File string          // of a node that is running
	Self identity.Source // that node's
	Log  *slog.Logger
	// Patience, unless it is 0, is how long to keep trying while nothing is copied.
	Patience time.Duration
}

// Run returns once the node has nothing left to do.
func (m Migration) Run(ctx context.Context) error {
	c, err := m.newCopier()
	if err != nil {
		return err
	}
	defer c.close()
	lastLog, waitingSince := time.Now(), time.Now()
	for {
		copied := c.copied
		err := c.step(ctx)
		if err == nil || errors.Is(err, errTooLate) || ctx.Err() != nil {
			return err
		}
		if c.copied > copied {
			waitingSince = time.Now()
		}
		if m.Patience > 0 && time.Since(waitingSince) > m.Patience {
			return fault.WithHint(err, "check that every node runs with its new file, and run this again")
		}
		if len(c.old) > 0 && time.Since(lastLog) > 10*time.Second {
			lastLog = time.Now()
			m.Log.Warn("the old streams are not copied yet", fault.Attr(err))
		}
		retry.Sleep(ctx, 500*time.Millisecond)
	}
}

func (m Migration) newCopier() (*copier, error) {
	options, err := readFile(m.File)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(m.File)
	if err != nil {
		return nil, err
	}
	_, login, _ := strings.Cut(string(text), loginLine)
	login, _, _ = strings.Cut(login, "\n")
	claims, err := jwt.DecodeUserClaims(strings.TrimSpace(login))
	if err != nil || options.AccountResolver == nil {
		return nil, fault.New("write it again with `saltgate ca nats-config`, and restart the node", "%s is from an earlier release", m.File)
	}
	self := func() *identity.Credential { return m.Self().WithLogin(strings.TrimSpace(login)) }
	c := &copier{options: options, self: self, login: claims, log: m.Log}
	if err := c.readOld(); err != nil {
		c.close()
		return nil, fault.WithHint(err, "run this as the node's user; if that stream is damaged, move it away, and another node's copy is used")
	}
	return c, nil
}

// copier is one node's part in a migration.
type copier struct {
	options *server.Options
	self    identity.Source
	login   *jwt.UserClaims
	log     *slog.Logger
	old     []oldStream

	conn   *bus.Conn // nil until it is needed
	js     jetstream.JetStream
	copied int
}

var errTooLate = errors.New("the CA has begun to use the cluster without this node's old streams")

func (c *copier) close() {
	c.options.AccountResolver.Close()
	if c.conn != nil {
		c.conn.Close()
	}
}

func (c *copier) isMigrated() bool {
	_, err := os.Stat(filepath.Join(c.options.StoreDir, migratedFile))
	return err == nil
}

// isOver reports whether the node has accounts from the CA, which no longer take the migration's login.
func (c *copier) isOver() bool {
	token, _ := c.options.AccountResolver.Fetch(c.login.IssuerAccount) // a node that has never run has none
	account, err := jwt.DecodeAccountClaims(token)
	return err == nil && !account.SigningKeys.Contains(c.login.Issuer)
}

func (c *copier) readOld() error {
	if c.isOver() && c.isMigrated() {
		return nil
	}
	dirs, err := oldStreamDirs(c.options.StoreDir)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		stream, err := readOldStream(dir)
		if err != nil {
			return fmt.Errorf("read %s: %w", dir, err)
		}
		c.old = append(c.old, stream)
	}
	return nil
}

func (c *copier) connect(ctx context.Context) (err error) {
	if c.conn != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	host := c.options.Host
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	url := "tls://" + net.JoinHostPort(host, strconv.Itoa(c.options.Port))
	c.conn, err = bus.Connect(ctx, []string{url}, c.self, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	c.js, err = jetstream.New(c.conn.Conn)
	return err
}

// step takes the node's turn, or reports why it cannot yet.
func (c *copier) step(ctx context.Context) error {
	if c.isOver() {
		return c.checkNothingIsLeft()
	}
	if err := c.connect(ctx); err != nil {
		return err
	}
	store := progressStore{c.js}
	p, err := store.read(ctx, len(c.old) > 0)
	switch {
	case err != nil:
		return err
	case p == nil:
		return fault.New("check --file, or start the CA", "%s has no old streams, and nobody waits for any", c.options.StoreDir)
	case p.IsClosed:
		return c.checkNothingIsLeft()
	case p.Turn != "" && p.Turn != c.options.ServerName:
		return fmt.Errorf("it is the turn of node %s", p.Turn)
	}
	return c.takeTurn(ctx, store, p)
}

func (c *copier) checkNothingIsLeft() error {
	if len(c.old) == 0 || c.isMigrated() {
		return nil
	}
	hint := "if the other nodes had the same streams, delete " + oldAccountDir(c.options.StoreDir) + "; if not, see docs/upgrades.md"
	return fault.WithHint(errTooLate, hint)
}

func (c *copier) takeTurn(ctx context.Context, store progressStore, p *progress) error {
	unlock, err := statedir.Lock(ctx, c.options.StoreDir, "migration") // the command may run beside `nats serve`
	if err != nil {
		return err
	}
	defer unlock()
	p.Turn = c.options.ServerName
	for _, stream := range c.old {
		name := stream.config.Name
		if lastSeq, isWhole := p.Copied[name]; isWhole && lastSeq >= stream.lastSeq {
			continue
		}
		delete(p.Copied, name)
		p.Begun[name] = true
		if err := store.write(ctx, p); err != nil {
			return err
		}
		if err := c.replace(ctx, stream); err != nil {
			return fmt.Errorf("copy stream %s: %w", name, err)
		}
		delete(p.Begun, name)
		p.Copied[name] = stream.lastSeq
		c.copied++
	}
	if len(c.old) > 0 { // first, as the CA may end the migration as soon as the turn is over
		if err := statedir.Write(filepath.Join(c.options.StoreDir, migratedFile), nil, 0o644); err != nil {
			return err
		}
	}
	p.Turn, p.Finished[c.options.ServerName] = "", len(c.options.Routes)
	if err := store.write(ctx, p); err != nil {
		return err
	}
	c.log.Info("the node has handed over its old streams", "streams", len(c.old), "copied", c.copied)
	return nil
}

// replace deletes only what a migration has made: no service can log in before that is over, and the CA waits.
func (c *copier) replace(ctx context.Context, old oldStream) error {
	deleting, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	err := c.js.DeleteStream(deleting, old.config.Name)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	if err := old.restore(ctx, c.conn.Conn); err != nil {
		return err
	}
	state, err := c.awaitReplicas(ctx, old.config.Name)
	if err != nil {
		return err
	}
	if state.LastSeq < old.lastSeq {
		return fault.New("move "+old.dir+" away, and restart the node; another node's copy is then used",
			"it is damaged, and ends at message %d of %d", state.LastSeq, old.lastSeq)
	}
	c.log.Info("an old stream is copied", "stream", old.config.Name, "messages", state.Msgs)
	return nil
}

func (c *copier) awaitReplicas(ctx context.Context, name string) (jetstream.StreamState, error) {
	isBehind := func(replica *jetstream.PeerInfo) bool { return !replica.Current || replica.Lag > 0 }
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	backoff := retry.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for ctx.Err() == nil {
		asking, cancel := context.WithTimeout(ctx, askPatience)
		stream, err := c.js.Stream(asking, name)
		cancel()
		if errors.Is(err, jetstream.ErrStreamNotFound) { // NATS has given it up
			return jetstream.StreamState{}, err
		}
		if err == nil {
			info := stream.CachedInfo()
			if info.Cluster == nil || info.Cluster.Leader != "" && !slices.ContainsFunc(info.Cluster.Replicas, isBehind) {
				return info.State, nil
			}
		}
		backoff.Wait(ctx)
	}
	return jetstream.StreamState{}, errors.New("not every node has taken its copy")
}
