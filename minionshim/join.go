package minionshim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/redirect"
	"github.com/saltgate/saltgate/minionshim/internal/route"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// JoinConfig says how to enrol a host and which minion it serves.
type JoinConfig struct {
	Dir          string
	Token        string // not needed once Dir holds an identity
	ID           string
	MinionConfig string
	SaltPython   string // "" to look for it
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

	// KeepsSettings leaves those of a host that has joined, as a second run may lack the proxy or the flags of the first.
	KeepsSettings bool
}

// Joined is how a join has ended.
type Joined struct {
	ID            string
	Pending       string    // the fingerprint to compare, if a person has yet to accept it
	PendingOn3008 string    // the same, as salt-key of Salt 3008 shows it
	Deadline      time.Time // of an adoption that the shim has yet to carry out
	IsUnused      bool      // the minion has never had a master, and runs no job
}

// joining is a join that has been checked, and has changed nothing yet.
type joining struct {
	JoinConfig
	dialer   tunnel.Dialer
	home     *minionconf.Home
	minion   minionconf.Minion
	token    enrol.Token
	enrolled bool
	settings state.Settings
}

// Join enrols the host and points its minion at the shim. It changes the
// minion's configuration last, and not at all if it fails or adopts.
func Join(ctx context.Context, config JoinConfig) (Joined, error) {
	state.MendAfterPowerCut(config.Dir, config.Log)
	if err := clearLapsed(config.Dir); err != nil {
		return Joined{}, err
	}
	if err := clearRemoved(ctx, config); err != nil {
		return Joined{}, err
	}
	j, err := plan(ctx, config)
	if err != nil {
		return Joined{}, err
	}
	if err := statedir.Make(j.Dir); err != nil {
		return Joined{}, err
	}
	if _, err := state.MasterKey(j.Dir, true); err != nil {
		return Joined{}, err
	}
	if err := j.rehearse(ctx); err != nil {
		return Joined{}, err
	}
	joined, err := j.enrol(ctx)
	_, noMaster := os.Stat(filepath.Join(j.minion.PKIDir(), "minion_master.pub"))
	joined.IsUnused = noMaster != nil && !route.Running(filepath.Join(j.minion.CacheDir(), "proc"))
	if urls := j.request().Route.Addresses; err != nil && len(urls) > 0 {
		err = j.dialer.Diagnose(ctx, urls[0], err)
	}
	if err == nil {
		err = j.settings.Save(j.Dir)
	}
	if err != nil || j.settings.Adoption.OnTrial() {
		return joined, err
	}
	const hint = "mend that and join again; the host needs no new token"
	if err := j.proveOwnKey(ctx, joined); err != nil {
		return joined, fault.WithHint(err, hint)
	}
	urls := j.request().Route.Addresses
	return joined, fault.WithHint(redirect.Apply(ctx, j.Dir, j.settings, j.home, joined.ID, urls, j.Log), hint)
}

// clearRemoved lets a host with a cloud's or a cluster's identity join again after it was removed as gone.
func clearRemoved(ctx context.Context, config JoinConfig) error {
	if config.Proof == nil {
		return nil
	}
	h, err := openHost(Config{Dir: config.Dir, URLs: config.URLs, Network: config.Network, Log: config.Log})
	if err != nil {
		return nil //nolint:nilerr // it has not joined, or plan says what is wrong
	}
	_, err = h.identity.DiscardIfRemoved(ctx)
	return err
}

// rehearse finds what is wrong with the minion's files before a token is spent.
func (j *joining) rehearse(ctx context.Context) error {
	r, err := redirect.New(j.Dir, j.settings, j.home, cmp.Or(j.ID, "id"))
	if err != nil {
		return err
	}
	return r.Rehearse(ctx)
}

func (j *joining) keyDir() string { return j.home.KeyDir(j.minion) }

// proveOwnKey lets the bridges replace the minion's own key on a master that has accepted it.
// They would leave that key alone, and the minion could not be served.
func (j *joining) proveOwnKey(ctx context.Context, joined Joined) error {
	key, err := ownKey(j.minion.PKIDir(), false)
	if err != nil || joined.Pending != "" {
		return nil //nolint:nilerr // a minion that has never run has no key on any master
	}
	h, err := openHost(Config{Dir: j.Dir, Log: j.Log})
	if err != nil {
		return err
	}
	var proof caapi.MinionProof
	if err := proof.Sign(key, caapi.OwnKeyBinding(seal.PublicKeyOf(h.identity.Current().Key.Public()))); err != nil {
		return err
	}
	_, err = caapi.ProveKey.Call(ctx, h.identity.Client(), proof)
	if err != nil && j.enrolled { // joining again mends the minion's files, also with the centre down
		j.Log.Warn("the CA was not told of the minion's own key", fault.Attr(err))
		return nil
	}
	return err
}

func plan(ctx context.Context, config JoinConfig) (j *joining, err error) {
	j = &joining{
		JoinConfig: config,
		settings:   state.Settings{Format: statedir.Current, Listen: config.Listen, URLs: config.URLs, ProxyID: config.ProxyID},
	}
	j.dialer, err = j.Network.Dialer()
	err = cmp.Or(err, state.CheckListen(j.Listen), j.checkProxyID())
	if err != nil {
		return nil, err
	}
	j.settings.MinionConfig, err = filepath.Abs(j.MinionConfig)
	if err != nil {
		return nil, err
	}
	old, _ := state.Read(j.Dir) // absent before the first join, or if that stopped half-way
	isKept := j.KeepsSettings && HasJoined(j.Dir) && old.MinionConfig != ""
	if isKept {
		j.settings, j.SaltPython = old, ""
	}
	if err := j.askSalt(ctx, old.SaltPython); err != nil {
		return nil, err
	}
	cred, err := identity.Hold(j.Dir, identity.Minion)
	j.enrolled = err == nil
	switch {
	case j.enrolled:
		j.token.ID, j.settings.Adoption = cred.Current().Name.ID, old.Adoption
		j.token.Addresses = cred.Current().Addresses
		err = j.checkSameIdentity(cred.Current())
	case !errors.Is(err, identity.ErrNone):
	default:
		j.token, err = j.pin()
	}
	if err == nil && !isKept {
		j.settings.Options, err = j.Network.Portable(enrol.Unique(j.URLs, j.token.Addresses.URLs))
	}
	if err != nil {
		return nil, err
	}
	if j.Proof == nil || j.enrolled {
		j.ID, err = j.chooseID()
	} else if j.ID != "" || j.minion.IDFile() != "" {
		err = fault.New(
			"leave --id out, and `id` out of the minion's configuration",
			"the CA's rule sets this host's id, not %.80q",
			cmp.Or(j.ID, j.minion.ID()),
		)
	}
	return j, err
}

// askSalt finds the installed Salt, and has it resolve the minion's configuration.
func (j *joining) askSalt(ctx context.Context, earlierPython string) (err error) {
	if j.SaltPython != "" {
		j.settings.SaltPython, err = namedProgram(j.SaltPython)
	} else {
		j.settings.SaltPython, err = minionconf.FindPython(earlierPython, j.settings.MinionConfig)
	}
	if err != nil {
		return err
	}
	j.home = &minionconf.Home{Dir: j.settings.MinionConfig, Proxy: j.ProxyID, Python: j.settings.SaltPython}
	j.minion, err = j.home.Load(ctx)
	return err
}

func namedProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fault.WithHint(err, "check --salt-python")
	}
	return filepath.Abs(path)
}

// checkSameIdentity refuses a token that is for another host than the one that this has joined as.
func (j *joining) checkSameIdentity(cred *identity.Credential) error {
	if j.Token == "" {
		return nil
	}
	token, err := enrol.ParseToken(j.Token)
	if err != nil {
		return nil //nolint:nilerr // an enrolled host needs none
	}
	const hint = "to change that, run `saltgate-shim leave`, join again with this token, and restart the shim and the minion"
	switch {
	case token.Root != sha256.Sum256(cred.Trust.Root.Raw), token.Realm != cred.Trust.Realm:
		return fault.New(hint, "this host has joined another installation than the token's, as %q", cred.Name.ID)
	case token.ID != "" && token.ID != cred.Name.ID:
		return fault.New(hint, "this host has joined as %q, and the token is for %.80q", cred.Name.ID, token.ID)
	case token.Fleet != "" && token.Fleet != cred.Name.Fleet:
		return fault.New(hint, "this host has joined fleet %q, and the token is for fleet %.80q", cred.Name.Fleet, token.Fleet)
	}
	return nil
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
func (j *joining) chooseID() (string, error) {
	id, insistedBy := cmp.Or(j.token.ID, j.ID, j.minion.ID()), j.minion.IDFile()
	if j.ProxyID != "" {
		insistedBy = "--proxy-id"
	}
	switch {
	case j.ID != "" && j.ID != id:
		return "", fault.New("leave --id out; to rename a host that has joined, run `saltgate-shim leave` first",
			"the token or certificate is for %.80q, not %.80q", id, j.ID)
	case insistedBy != "" && j.minion.ID() != id:
		return "", fault.New("make the two agree", "%s sets the id %.80q, and this host would join as %.80q", insistedBy, j.minion.ID(), id)
	}
	return id, identity.CheckID(id)
}

func (j *joining) request() enrol.Request {
	route := caapi.Route{Addresses: enrol.Unique(j.URLs, j.token.Addresses.URLs), Dial: j.dialer.Relay}
	return enrol.Request{Dir: j.Dir, Token: j.token, Role: identity.Minion, ID: j.ID, Route: route, Wait: j.Wait, Log: j.Log, Proof: j.Proof}
}

func (j *joining) enrol(ctx context.Context) (Joined, error) {
	switch {
	case j.enrolled && j.settings.Adoption.OnTrial():
		return Joined{ID: j.ID, Deadline: j.settings.Adoption.Deadline}, nil
	case j.enrolled:
		return Joined{ID: j.ID}, nil
	case j.Adopt:
		return j.adopt(ctx)
	case j.Token == "" && j.Proof == nil:
		return j.askToJoin(ctx)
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
