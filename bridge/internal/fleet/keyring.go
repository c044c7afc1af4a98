package fleet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// ErrNoKeys means that the CA has not given this bridge the fleet's keys.
var ErrNoKeys = fault.New("start `ca`; if this bridge was revoked, enrol it again", "the bridge is not on the fleet's manifest")

var errLacksCuts = fault.Manifest.New(
	"start `ca`, and then restart this bridge; if this lasts, somebody is tampering with NATS",
	"the roster in NATS lacks a revocation that the fleet's manifest knows of",
)

// Keys is a manifest that lists this bridge, with its secrets opened. It is never changed.
type Keys struct {
	Manifest record.Record[record.Manifest]
	Self     *identity.Credential // whose key the manifest names
	Ring     record.Keyring
	Boxes    map[uint32]seal.Box // open the requests of each epoch
	Sharing  record.SharingKeys
}

// Has reports whether the keyring has a secret of that epoch.
func (k *Keys) Has(epoch uint32) bool {
	_, ok := k.Ring[epoch]
	return ok
}

// SealJob refuses an epoch that has no key, as anybody could open what is sealed under an empty one.
func (k *Keys) SealJob(head *message.JobHead, load salt.Map) (wire.Job, error) {
	jobKey, ok := k.Ring.JobKey(head.Epoch)
	if !ok {
		return wire.Job{}, fault.New("see `saltgate status`, and run the job again", "the fleet has no key for epoch %d", head.Epoch.Fleet)
	}
	return message.SealJob(head, load.Pack(), jobKey, k.Self.Key)
}

// Keyring keeps the fleet's current Keys.
type Keyring struct {
	roster   *Roster
	identity *enrol.Keeper
	current  atomic.Pointer[Keys]
	opening  sync.Mutex // orders the writers of current

	lacksCuts atomic.Bool // the newest manifest knows of a revocation that the roster does not have
}

// NewKeyring returns a keyring that is empty until Open finds this bridge on the manifest.
func NewKeyring(roster *Roster, identity *enrol.Keeper) *Keyring {
	return &Keyring{roster: roster, identity: identity}
}

// Current returns nil while the bridge has no keys.
func (k *Keyring) Current() *Keys { return k.current.Load() }

// Await returns the keys once there are some, or ErrNoKeys when ctx ends.
func (k *Keyring) Await(ctx context.Context) (*Keys, error) {
	for {
		changed := k.roster.changed.Next()
		if keys := k.Current(); keys != nil {
			return keys, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ErrNoKeys
		}
	}
}

func boxOf(self *identity.Credential) seal.Box { return seal.SecretOf(self.Key, "bridge box").Box() }

// Open takes the keys from the newest manifest. It leaves none if that gives this bridge none.
func (k *Keyring) Open() {
	k.opening.Lock()
	defer k.opening.Unlock()
	defer k.roster.changed.Fire()
	self := k.identity.Current()
	manifest := k.roster.records.Manifest(self.Name.Fleet)
	ring, err := manifest.Value.OpenKeys(self.Name.ID, boxOf(self))
	k.lacksCuts.Store(err == nil && !k.roster.records.HasCutsOf(manifest.Value))
	if err != nil {
		k.current.Store(nil)
		return
	}
	if k.lacksCuts.Load() { // The last keys serve until their manifest expires, so NATS can hide a revocation no longer than that.
		return
	}
	keys := &Keys{Manifest: manifest.Record, Self: self, Ring: ring, Boxes: map[uint32]seal.Box{}, Sharing: ring.SharingKeys()}
	for epoch, secret := range ring {
		keys.Boxes[epoch] = secret.Box()
	}
	k.current.Store(keys)
}

// Run asks the CA for the keys whenever the bridge has none: at its first start, and after a change of its own key.
func (k *Keyring) Run(ctx context.Context, problems *tally.Tally) {
	backoff := retry.Backoff{Min: 500 * time.Millisecond, Max: 10 * time.Second}
	for ctx.Err() == nil {
		err := k.roster.changed.Until(ctx, func() bool { return k.Current() == nil || k.lacksCuts.Load() })
		if err != nil {
			return
		}
		err = k.join(ctx)
		problems.NoteError(ctx, "cannot get the fleet's keys from the CA", err)
		if err == nil {
			backoff.Reset()
		}
		backoff.Wait(ctx)
	}
}

func (k *Keyring) join(ctx context.Context) error {
	err := k.identity.Reload()
	k.Open()
	if err != nil || k.Current() != nil || k.lacksCuts.Load() {
		return err
	}
	_, err = caapi.SetBox.Call(ctx, k.identity.Client(), caapi.BoxRequest{Box: boxOf(k.identity.Current()).Public()})
	return err
}

// Watch reports, until ctx ends, what keeps the bridge from serving its fleet. That is nil if nothing does.
func (k *Keyring) Watch(ctx context.Context, report func(error)) {
	if err := k.roster.AwaitRead(ctx); err != nil {
		return
	}
	for ctx.Err() == nil {
		changed := k.roster.changed.Next()
		report(k.problem())
		wake.Within(ctx, changed, 250*time.Millisecond)
	}
}

func (k *Keyring) problem() error {
	if k.roster.isStale() {
		return fault.New("mend NATS", "the roster cannot be read, so a revocation could be missed")
	}
	problem := ErrNoKeys
	if keys := k.Current(); keys != nil {
		problem = keys.Manifest.Value.Fresh(time.Now())
	}
	if problem != nil && k.lacksCuts.Load() {
		return errLacksCuts
	}
	return problem
}
