package guard

import (
	"slices"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

func forwarded(jid, id string, one salt.Map) salt.Map {
	job := texts("jid", jid, "id", "claimed", "fun", "state.apply").With("return", salt.Map{{Key: id, Value: one.Pack()}}.Pack())
	return texts("cmd", "_syndic_return").With("load", salt.List(job.Pack()))
}

func TestOnlyAMandateReturnsForOthers(t *testing.T) {
	bySyndic := forwarded(someJID, "below", texts("return", "ok"))
	ofResource := texts("cmd", "_return", "jid", someJID, "resource_id", "switch1")
	for _, mandate := range []identity.Mandate{"", identity.Syndic, identity.Resources} {
		if _, err := Check("me", mandate, bySyndic, nil); (err == nil) != (mandate == identity.Syndic) {
			t.Errorf("a syndic's return with the mandate %q gave %v", mandate, err)
		}
		if _, err := Check("me", mandate, ofResource, nil); (err == nil) != (mandate == identity.Resources) {
			t.Errorf("a resource's return with the mandate %q gave %v", mandate, err)
		}
	}
	guarded, _ := Check("me", identity.Syndic, bySyndic, nil)
	if job, _ := salt.ParseMap(slices.Collect(guarded.Get("load").Items())[0]); job.Get("id").Text() != "me" {
		t.Errorf("the syndic is called %q", job.Get("id"))
	}
}

func TestASyndicsReturnsKeepToTheirTags(t *testing.T) {
	for what, load := range map[string]salt.Map{
		"a jid with a path":      forwarded("../x", "below", texts()),
		"an id with a slash":     forwarded(someJID, "a/b", texts()),
		"an id that ends a tag":  forwarded(someJID, "a\n\nb", texts()),
		"a jid within":           forwarded(someJID, "below", texts("jid", "../x")),
		"an id within":           forwarded(someJID, "below", texts("id", "a/b")),
		"a state named as a tag": forwarded(someJID, "below", texts().With("return", texts("salt/key_|-a_|-a_|-x", "").Pack())),
		"no list":                texts("cmd", "_syndic_return", "jid", "../x", "load", "x"),
	} {
		if _, err := Check("me", identity.Syndic, load, nil); err == nil {
			t.Errorf("%s passed", what)
		}
	}
}

func TestASyndicsEventsNeverPassForTheMastersOwn(t *testing.T) {
	load := eventList("syndic/me", "salt/minion/below/start", "salt/key", someJID, "x\n\ny", "salt/reactors/manage/add")
	guarded, err := Check("me", identity.Syndic, load, func(error) {})
	want := []string{"salt/minion/below/start", "syndic/me/salt/minion/below/start", "syndic/me/salt/key", "syndic/me/" + someJID}
	if got := fired(guarded); err != nil || !slices.Equal(got, want) {
		t.Errorf("the master fires %q, %v; want %q", got, err, want)
	}
	for mandate, pretag := range map[identity.Mandate]string{"": "syndic/me", identity.Syndic: "syndic/other"} {
		if guarded, _ := Check("me", mandate, eventList(pretag, "myco/x"), func(error) {}); len(fired(guarded)) > 0 {
			t.Errorf("with the mandate %q, the master fires %q", mandate, fired(guarded))
		}
	}
}

func TestASyndicsIDCannotCompleteAReactorsTag(t *testing.T) {
	guarded, err := Check("mysalt", identity.Syndic, eventList("syndic/mysalt", "reactors/manage/add"), func(error) {})
	if err != nil || len(fired(guarded)) > 0 {
		t.Errorf("the master fires %q, %v", fired(guarded), err)
	}
}
