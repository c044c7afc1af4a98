package minionshim

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/caapi"
	"github.com/saltgate/saltgate/internal/enrol"
	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/identity"
	"github.com/saltgate/saltgate/internal/saltconf"
	"github.com/saltgate/saltgate/internal/statedir"
	"github.com/saltgate/saltgate/internal/tunnel"
)

// JoinConfig says how to enrol a host and which minion it serves.
type JoinConfig struct {
	Dir          string
	Token        string // ignored once Dir holds an identity
	ID           string
	MinionConfig string
	Listen       netip.AddrPort
	URLs         []string // tried before the fleet's own
	ProxyID      string   // of a proxy minion
	Network      tunnel.Options
	Wait         time.Duration
	Log          *slog.Logger

	// In place of Token. With no Proof, the minion's own key is the proof.
	Root, Realm string
	Proof       enrol.Proof
	Fleet       string

	Adopt          bool
	Deadline       time.Duration
	RestartCommand string
}

// Joined is how a join has ended.
type Joined struct {
	ID       string
	Pending  string    // the fingerprint to compare, if a person has yet to accept it
	Deadline time.Time // of an adoption that the shim has yet to carry out
}

// joining is a join that has been checked, and has changed nothing yet.
type joining struct {
	JoinConfig
	dialer   tunnel.Dialer
	minion   saltconf.Minion
	token    enrol.Token
	enrolled bool
	settings settings
}

// Join enrols the host and points its minion at the shim. It changes the
// minion's configuration last, and not at all if it fails or adopts.
func Join(ctx context.Context, config JoinConfig) (Joined, error) {
	if err := clearLapsed(config.Dir); err != nil {
		return Joined{}, err
	}
	j, err := plan(ctx, config)
	if err != nil {
		return Joined{}, err
	}
	if err := statedir.Make(j.Dir); err != nil {
		return Joined{}, err
	}
	if _, err := masterKey(j.Dir, true); err != nil {
		return Joined{}, err
	}
	if _, _, err := planRedirect(j.Dir, j.settings, cmp.Or(j.ID, "id")); err != nil {
		return Joined{}, err
	}
	joined, err := j.enrol(ctx)
	if urls := j.request().Route.Addresses; err != nil && len(urls) > 0 {
		err = j.dialer.Diagnose(ctx, urls[0], err)
	}
	if j.minion.Options.Text("transport") == "ws" {
		j.Log.Warn("a minion on `transport: ws` does not connect again by itself", "hint", "restart it whenever the shim restarts, or remove that setting")
	}
	if err == nil {
		err = j.settings.save(j.Dir)
	}
	if err != nil || j.settings.Adoption.onTrial() {
		return joined, err
	}
	return joined, fault.WithHint(redirect(j.Dir, j.settings, joined.ID), "mend that and join again; the host needs no new token")
}

func plan(ctx context.Context, config JoinConfig) (j *joining, err error) {
	j = &joining{JoinConfig: config, settings: settings{Format: statedir.Current, Listen: config.Listen, URLs: config.URLs, ProxyID: config.ProxyID}}
	j.dialer, err = j.Network.Dialer()
	if err = cmp.Or(err, checkListen(j.Listen), j.checkProxyID()); err != nil {
		return nil, err
	}
	if j.settings.MinionConfig, err = filepath.Abs(j.MinionConfig); err != nil {
		return nil, err
	}
	if j.minion, err = j.settings.home().Load(); err != nil {
		return nil, err
	}
	cred, err := identity.Hold(j.Dir, identity.Minion)
	switch j.enrolled = err == nil; {
	case j.enrolled:
		old, _ := readSettings(j.Dir) // absent if the last join stopped half-way
		j.token.ID, j.settings.Adoption = cred.Current().Name.ID, old.Adoption
		j.token.Addresses = cred.Current().Addresses
	case !errors.Is(err, identity.ErrNone):
	default:
		j.token, err = j.pin()
	}
	if err == nil {
		j.settings.Options, err = j.Network.Portable(unique(j.URLs, j.token.Addresses.URLs))
	}
	if err != nil {
		return nil, err
	}
	if j.Proof == nil || j.enrolled {
		j.ID, err = j.chooseID(ctx)
	} else if j.ID != "" || j.minion.ID != "" && filepath.Base(j.minion.IDFile) != saltconf.DropInName {
		err = fault.New("leave --id out, and `id` out of the minion's configuration", "the CA's rule sets this host's id, not %.80q", cmp.Or(j.ID, j.minion.ID))
	}
	return j, err
}

func (j *joining) checkProxyID() error {
	switch {
	case j.ProxyID == "":
		return nil
	case j.Adopt:
		return fault.New("join it with a token", "a proxy minion cannot be adopted")
	case strings.ContainsAny(j.ProxyID, "*?["):
		return fault.New("choose another id", "Salt would read the id %.80q as a pattern, when it looks for the proxy's files", j.ProxyID)
	}
	return identity.CheckID(j.ProxyID)
}

func (j *joining) pin() (enrol.Token, error) {
	switch {
	case j.Adopt && (j.Token != "" || j.Proof != nil), j.Token != "" && j.Proof != nil:
		return enrol.Token{}, fault.New("pass one of them", "--token, --adopt and a cloud's identity exclude each other")
	case j.Fleet != "" && (j.Token != "" || j.Proof != nil):
		return enrol.Token{}, fault.New("leave --fleet out", "the token, or the CA's rule, names the fleet")
	case j.Token != "":
		return enrol.ParseToken(j.Token)
	case j.Root == "" || len(j.URLs) == 0:
		return enrol.Token{}, fault.New("pass --token, from `saltgate ca token`; or both --url and --root", "%s %w", j.Dir, identity.ErrNone)
	}
	if err := identity.CheckFleet(cmp.Or(j.Fleet, identity.DefaultFleet)); err != nil {
		return enrol.Token{}, err
	}
	return enrol.Pin(j.Root, j.Realm)
}

// chooseID keeps the id that the minion has, unless its certificate or token
// fixes another and its configuration does not insist.
func (j *joining) chooseID(ctx context.Context) (id string, err error) {
	minion := j.minion
	if filepath.Base(minion.IDFile) == saltconf.DropInName {
		minion.ID, minion.CachedID = "", minion.ID
	}
	id = cmp.Or(j.token.ID, j.ID, minion.ID, minion.CachedID)
	switch {
	case j.ID != "" && j.ID != id:
		return "", fault.New("leave --id out", "the token or certificate is for %.80q, not %.80q", id, j.ID)
	case minion.ID != "" && minion.ID != id:
		return "", fault.New("make the two agree", "%s sets the id %.80q, and this host would join as %.80q", minion.IDFile, minion.ID, id)
	case id == "":
		if id, err = minion.DefaultID(ctx); err != nil {
			return "", fault.WithHint(err, "pass --id")
		}
	}
	return id, identity.CheckID(id)
}

func (j *joining) request() enrol.Request {
	route := caapi.Route{Addresses: unique(j.URLs, j.token.Addresses.URLs), Dial: j.dialer.Relay}
	return enrol.Request{Dir: j.Dir, Token: j.token, Role: identity.Minion, ID: j.ID, Route: route, Wait: j.Wait, Log: j.Log, Proof: j.Proof}
}

func (j *joining) enrol(ctx context.Context) (Joined, error) {
	switch {
	case j.enrolled && j.settings.Adoption.onTrial():
		return Joined{ID: j.ID, Deadline: j.settings.Adoption.Deadline}, nil
	case j.enrolled:
		return Joined{ID: j.ID}, nil
	case j.Adopt:
		return j.adopt(ctx)
	case j.Token == "" && j.Proof == nil:
		return j.plead(ctx)
	}
	if err := j.request().Enrol(ctx); err != nil {
		return Joined{}, err
	}
	cred, err := identity.Load(j.Dir)
	if err != nil {
		return Joined{}, err
	}
	return Joined{ID: cred.Name.ID}, nil
}

// unique joins lists, and keeps the first of each repeat.
func unique(lists ...[]string) (all []string) {
	for _, item := range slices.Concat(lists...) {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
