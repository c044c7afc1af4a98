package roster_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

var (
	web    = identity.NewName(identity.Minion, "a", "web")
	webKey = record.MemberKey(web)
)

func TestARevocationCannotBeUndone(t *testing.T) {
	ca := testca.New(t)
	active := testca.Member(ca.Issue(t, web))
	revoked := active
	revoked.State = record.Revoked

	r, refused := roster.New(ca.Trust), tally.New(slog.New(slog.DiscardHandler))
	var changes []string
	r.OnMember = func(old, now record.Member) {
		changes = append(changes, string(old.State+">"+r.Member(now.Name).State))
	}
	deliver := func(key string, data []byte) {
		r.Reader(bus.Any, refused, nil).Each(bus.Stored{Subject: bus.Record(key), Data: data})
	}
	first := testca.Sign(t, ca, webKey, 1, active)
	deliver(webKey, first)
	deliver(webKey, first)
	if !r.ActiveKey(web).Equal(active.Key) {
		t.Error("an active member has no key")
	}
	deliver(webKey, testca.Sign(t, ca, webKey, 2, revoked))

	dbKey := record.MemberKey(identity.NewName(identity.Minion, "a", "db"))
	for i, attempt := range []struct {
		why, key string
		data     []byte
	}{
		{"the old version", webKey, first},
		{"the old version under another key", dbKey, first},
		{"another CA's record", webKey, testca.Sign(t, testca.New(t), webKey, 9, active)},
		{"a private record that has a name", "ca.token.x", testca.Sign(t, ca, "ca.token.x", 1, active)},
		{"nothing", webKey, nil},
	} {
		deliver(attempt.key, attempt.data)
		if r.ActiveKey(web) != nil || refused.Counts()["roster record refused"] != uint64(i+1) {
			t.Fatalf("%s was not refused", attempt.why)
		}
	}
	deliver(webKey, testca.Sign(t, ca, webKey, 3, active)) // the forged 9 has not raised the floor
	if want := []string{">active", "active>revoked", "revoked>active"}; !slices.Equal(changes, want) {
		t.Errorf("the changes were %q, want %q", changes, want)
	}
}

func TestTheNewestManifestHolds(t *testing.T) {
	ca := testca.New(t)
	r := roster.New(ca.Trust)
	var told []uint64
	r.OnManifest = func(m roster.Manifest) { told = append(told, m.Version) }
	apply := func(key, fleet string, version uint64) ([]byte, error) {
		data := testca.Sign(t, ca, key, version, record.Manifest{Fleet: fleet})
		return data, r.Apply(key, data)
	}
	signed, err := apply(record.ManifestKey("b"), "b", 5)
	check(t, err)
	_, err = apply(record.ManifestKey("a"), "a", 1)
	check(t, err)
	for _, key := range []string{record.ManifestKey("b"), "ca.b.manifest"} {
		if _, err := apply(key, "b", 4); err == nil {
			t.Errorf("an older manifest was taken as %s", key)
		}
	}
	if !bytes.Equal(r.Manifest("b").Signed, signed) || r.Manifest("c").Version != 0 ||
		!slices.Equal(r.Fleets(), []string{"a", "b"}) || !slices.Equal(told, []uint64{5, 1}) {
		t.Errorf("fleets %q, told of versions %v", r.Fleets(), told)
	}
}

func TestSelectFiltersAndSorts(t *testing.T) {
	ca := testca.New(t)
	r := roster.New(ca.Trust)
	bridge := identity.NewName(identity.Bridge, "a", "z")
	db := identity.NewName(identity.Minion, "a", "db")
	otherWeb := identity.NewName(identity.Minion, "b", "web")
	for _, name := range []identity.Name{otherWeb, web, bridge, db} {
		key := record.MemberKey(name)
		check(t, r.Apply(key, testca.Sign(t, ca, key, 1, record.Member{Name: name})))
	}
	for match, want := range map[identity.Name][]identity.Name{
		{}: {bridge, db, web, otherWeb}, {ID: "web"}: {web, otherWeb}, {Role: identity.Minion, Fleet: "a"}: {db, web}, {Fleet: "c"}: nil,
	} {
		if got := r.Select(match); !slices.EqualFunc(got, want, func(m record.Member, n identity.Name) bool { return m.Name == n }) {
			t.Errorf("%+v selected %v", match, got)
		}
	}
}

// FuzzRecords reads its input as a stored record, and then signs it as the
// value of one, to reach what lies behind the signature.
func FuzzRecords(f *testing.F) {
	ca, box := testca.New(f), seal.Secret{}.Box()
	member := testca.Member(ca.Issue(f, web))
	member.Box = box.Public()
	manifest := record.Manifest{Fleet: "a", Expires: time.Unix(1_900_000_000, 0), URLs: []string{"https://a"}}
	check(f, manifest.SetKeys(record.Keyring{0: {1}}, []record.Member{member}))
	f.Add(pack.Encode(member))
	f.Add(pack.Encode(manifest))
	f.Add(pack.Encode(record.Keyring{1: {2}}))
	f.Add(testca.Sign(f, testca.New(f), webKey, 1, member))
	f.Add([]byte(record.Token("web")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id := record.Untoken(string(data)); id != "" && record.Token(id) != string(data) {
			t.Errorf("%q is a second token of %q", data, id)
		}
		_, _ = pack.Decode[record.Keyring](data)
		r := roster.New(ca.Trust)
		for _, key := range []string{webKey, record.ManifestKey("a")} {
			if r.Apply(key, data) == nil {
				t.Errorf("an unsigned record was taken as %s", key)
			}
			if pack.Check(data) == nil {
				_ = r.Apply(key, testca.Sign(t, ca, key, 1, msgpack.RawMessage(data)))
			}
		}
		_, _ = r.Manifest("a").Value.OpenKeys("web", box)
		for _, m := range r.Select(identity.Name{}) {
			if m.Name != web {
				t.Errorf("%s came in under the key of %s", m.Name, web)
			}
		}
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestThoseThatRemainAreUnchangedWhenMostAreForgotten(t *testing.T) {
	const all, remaining = 2200, 20
	ca := testca.New(t)
	churned, fresh := roster.New(ca.Trust), roster.New(ca.Trust)
	churned.IsGivenVerified = true
	apply := func(r *roster.Roster, i int, version uint64, isGone bool) {
		name := identity.NewName(identity.Minion, "a", fmt.Sprint("web", i))
		m := record.Member{Name: name, Key: seal.PublicKey(fmt.Sprint("key", i)), State: record.Active}
		if i%2 == 0 {
			m.Cuts = 1
		}
		rec := record.Record[record.Member]{Key: record.MemberKey(name), Version: version, Value: m, Gone: isGone}
		data, err := rec.Sign(ca.Signer)
		if err != nil {
			t.Fatal(err)
		}
		if err := r.Apply(rec.Key, data); err != nil {
			t.Fatal(err)
		}
	}
	for i := range all {
		apply(churned, i, 1, false)
	}
	for i := remaining; i < all; i++ {
		apply(churned, i, 2, true)
	}
	for i := range remaining {
		apply(fresh, i, 1, false)
	}
	got, want := churned.Select(identity.Name{}), fresh.Select(identity.Name{})
	if len(want) != remaining || !reflect.DeepEqual(got, want) {
		t.Errorf("the roster has %+v, want %+v", got, want)
	}
	if now := time.Now(); !bytes.Equal(churned.Cuts("a", now), fresh.Cuts("a", now)) {
		t.Error("the two rosters disagree on who was cut off")
	}
}
