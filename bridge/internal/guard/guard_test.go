package guard

import (
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

const someJID = "20260101000000000001"

func texts(pairs ...string) (m salt.Map) {
	for pair := range slices.Chunk(pairs, 2) {
		m = append(m, salt.Field{Key: pair[0], Value: salt.Str(pair[1])})
	}
	return m
}

func eventList(pretag string, tags ...string) salt.Map {
	var events []salt.Value
	for _, tag := range tags {
		events = append(events, texts("tag", tag).With("data", texts().Pack()).Pack())
	}
	return texts("cmd", "_minion_event", "pretag", pretag).With("events", salt.List(events...))
}

// fired returns the tags that a master makes of a _minion_event.
func fired(load salt.Map) (tags []string) {
	if load.Get("events") == nil {
		return []string{load.Get("tag").Text()}
	}
	for item := range load.Get("events").Items() {
		event, _ := salt.ParseMap(item)
		tags = append(tags, event.Get("tag").Text())
		if pretag := load.Get("pretag").Text(); pretag != "" {
			tags = append(tags, pretag+"/"+event.Get("tag").Text())
		}
	}
	return tags
}

func passes(load salt.Map, tag string) bool {
	guarded, err := Check("me", "", load, func(error) {})
	return err == nil && slices.Contains(fired(guarded), tag)
}

func TestReservedTagsAreDroppedInEveryForm(t *testing.T) {
	for tag, allowed := range map[string]bool{
		"myco/deploy/done": true, "salt/beacon/me/inotify//etc/x": true, "salt/engines/x": true, "_salt_error": true,
		"salt/key": false, "salt/auth": false, "salt/presence/change": false, "salt/job/" + someJID + "/ret/me": false,
		"salt/job/" + someJID + "/new": false, "salt/run/1/ret": false, "salt/minion/other/start": false, "salt/minion/meow/start": false,
		"salt/beacon/other/x": false, "x/salt/reactors/manage/add": false, "myco/x\n\n\x80": false, "myco/x\n": false, "syndic/a/b": false,
		"salt/myapp/done": true, "salt/jobqueue/drained": true, "cluster/node/joined": true, "myco/job/done": true,
		"salt/state_result/" + someJID + "/me//etc/motd": true, "salt/state_result/" + someJID + "/other/me": false,
		"salt/jobs/publish": false, "salt/job\n/publish": false, "salt/jobs/x/new": false, "salt/jobs/ret/x": false,
		"salt/batch/1/stop": false, "rotate_cluster_aes_key": false, "resource/refresh/other": false, "x/job/" + someJID + "/ret/db": false,
	} {
		head, rest, _ := strings.Cut(tag, "/")
		forms := map[string]salt.Map{"single": texts("cmd", "_minion_event", "tag", tag), "list": eventList("", "harmless", tag)}
		if rest != "" {
			forms["pretag"] = eventList(head, rest)
		}
		for form, load := range forms {
			if passes(load, tag) != allowed {
				t.Errorf("%q in the %s form: want allowed = %t", tag, form, allowed)
			}
		}
	}
}

func TestProgressEventsPassOnlyWithTheMinionsOwnID(t *testing.T) {
	own := "salt/job/" + someJID + "/prog/me/0"
	single := texts("cmd", "_minion_event", "tag", own)
	if !passes(single, own) {
		t.Error("a state's progress was dropped")
	}
	start := "salt/minion/me/start"
	if !passes(single.With("tag", salt.Str(start)), start) || passes(eventList("", start), start) {
		t.Error("a start event must pass only in the form that the master stamps with the id")
	}
	if longer := own + "/new"; passes(single.With("tag", salt.Str(longer)), longer) {
		t.Error("a progress event passed that reactors would take for a new job")
	}
	other := strings.Replace(own, "/me/", "/other/", 1)
	if passes(eventList("", own), own) || passes(single.With("return", salt.Nil()), own) ||
		passes(single.With("tag", salt.Str(other)), other) {
		t.Error("an event that `salt` would take for a return passed")
	}
}

func TestAJobsStartPassesOnlyWithTheMinionsOwnID(t *testing.T) {
	own, other := "salt/job/"+someJID+"/start/me", "salt/job/"+someJID+"/start/other"
	if !passes(texts("cmd", "_minion_event", "tag", own), own) {
		t.Error("the start of a job was dropped")
	}
	if passes(texts("cmd", "_minion_event", "tag", other), other) || passes(eventList("", own), own) {
		t.Error("a start passed that could name another minion")
	}
}

func TestAPeersMarkNeverReachesTheTopOfAnEvent(t *testing.T) {
	for _, mark := range []string{peerKey, CopyMark} {
		t.Run(mark, func(t *testing.T) { checkMarkIsKeptOut(t, mark) })
	}
}

func checkMarkIsKeptOut(t *testing.T, mark string) {
	marked := texts(mark, "x")
	disguised := slices.Concat(salt.Value{0x81, 0xc7, byte(len(mark)), 1}, salt.Value(mark), salt.Str("x"))
	listed := func(pretag string, event salt.Map) salt.Map {
		return eventList(pretag).With("events", salt.List(event.With("tag", salt.Str("myco/x")).Pack()))
	}
	failedState := salt.Map{{Key: "a_|-b_|-c_|-d", Value: marked.Pack()}}.Pack()
	loads := map[string]salt.Map{
		"an event's data":     listed("", texts().With("data", marked.Pack())),
		"an extension":        listed("", texts().With("data", disguised)),
		"an event, no data":   listed("", marked),
		"a syndic's event":    listed("syndic/me", texts().With("data", marked.Pack())),
		"a failed state":      texts("cmd", "_return", "jid", someJID, "fun", "state.apply").With("return", failedState),
		"a syndic's return":   forwarded(someJID, "publish", marked),
		"a state of a syndic": forwarded(someJID, "below", texts().With("return", failedState)),
	}
	for _, cmd := range commands {
		loads[cmd] = texts("cmd", cmd, "tag", "myco/x", "jid", someJID, mark, "x")
	}
	for where, load := range loads {
		guarded, err := Check("me", identity.Syndic, load, func(error) {})
		if err == nil && strings.Contains(string(guarded.Pack()), mark) {
			t.Errorf("it passed in %s", where)
		}
	}

	deeper := texts("cmd", "_minion_event", "tag", "myco/x").With("data", marked.Pack())
	if !passes(deeper, "myco/x") {
		t.Error("an event was dropped for a key that the master does not look at")
	}
}

func TestGuardRefuses(t *testing.T) {
	failed := func(key string) salt.Value { return salt.Map{{Key: key, Value: texts().Pack()}}.Pack() }
	run := texts("cmd", "_return", "jid", someJID, "fun", "state.highstate")
	forgery := failed("salt/job/" + someJID + "/ret/db_|-x_|-example")
	ext := func(text string) salt.Value { return append(salt.Value{0xc7, byte(len(text)), 1}, text...) }
	several := run.With("fun", salt.List(salt.Str("test.ping"), salt.Str("state.sls")))
	for what, load := range map[string]salt.Map{
		"a syndic's return":      texts("cmd", "_syndic_return"),
		"a master's own command": texts("cmd", "publish"),
		"a path for a jid":       texts("cmd", "pub_ret", "jid", "../../x"),
		"a number for a jid":     run.With("jid", salt.Int(1)),
		"a tag in a result":      run.With("return", forgery),
		"a tag in an extension":  run.With("return", slices.Concat(salt.Value{0x81}, ext("salt/key"), salt.Nil())),
		"a fun in an extension":  run.With("fun", ext("state.sls")).With("return", forgery),
		"too many events":        eventList("", slices.Repeat([]string{"a"}, maxEvents+1)...),
		"the same in a list":     several.With("return", salt.List(salt.Nil(), forgery)),
		"the same by name":       several.With("return", salt.Map{{Key: "state.sls", Value: forgery}}.Pack()),
		"events that are a map":  texts("cmd", "_minion_event").With("events", texts().Pack()),
	} {
		if _, err := Check("me", "", load, func(error) {}); err == nil {
			t.Errorf("%s passed", what)
		}
	}
	if _, err := Check("me", "", run.With("return", failed("file_|-/etc/salt/key_|-/etc/salt/key_|-managed")), nil); err != nil {
		t.Errorf("an ordinary failed state: %v", err)
	}
}

func TestMasterTopsGetsTheMinionsOwnID(t *testing.T) {
	claimed := texts("id", "other")
	load, err := Check("me", "", texts("cmd", "_master_tops").With("opts", claimed.With("grains", claimed.Pack()).Pack()), nil)
	if err != nil || strings.Contains(string(load.Pack()), "other") {
		t.Errorf("got %q, %v", load, err)
	}
}

func FuzzGuard(f *testing.F) {
	for _, load := range []salt.Map{
		eventList("salt", "key", "x"), texts("cmd", "_minion_event", "tag", "salt/keY", "id", "other"),
		texts("cmd", "_return", "jid", someJID, "fun", "state.sls").With("return", texts("a_|-b", "c").Pack()),
		texts("cmd", "_master_tops").With("opts", texts("id", "x").Pack()),
	} {
		f.Add([]byte(load.Pack()))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		load, err := salt.ParseMap(data)
		if err == nil {
			load, err = Check("me", "", load, func(error) {})
		}
		if err != nil {
			return
		}
		again, err := salt.ParseMap(load.Pack())
		if err != nil || again.Get("id").Text() != "me" {
			t.Fatalf("%q: %v", load, err)
		}
		for _, tag := range fired(again) {
			if again.Get("cmd").Text() == "_minion_event" &&
				(strings.HasPrefix(tag, "salt/key") || strings.HasPrefix(tag, "salt/auth") || strings.Contains(tag, "\n\n")) {
				t.Fatalf("%q passed", tag)
			}
		}
	})
}

func TestAnIDThatIsAPatternRevokesNoKey(t *testing.T) {
	for id, isAllowed := range map[string]bool{"web1": true, "web 1": true, "web*": false, "web?": false, "web[12]": false, "me,db": false} {
		if _, err := Check(id, "", texts("cmd", "revoke_auth"), func(error) {}); (err == nil) != isAllowed {
			t.Errorf("revoke_auth of %q gave %v", id, err)
		}
	}
}
