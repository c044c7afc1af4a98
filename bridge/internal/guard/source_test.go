package guard

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/salts"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// tagUse is an example of a tag, and the file and function of Salt that use it.
type tagUse struct{ Place, Tag string }

// harmless lists the listeners that a minion may reach. A key is the start of a
// place, and then the tag if only that one is meant.
//
// When a new Salt fails the test, read the listener. Reserve its tag in tags.go,
// or add it here with the reason.
var harmless = map[string]string{
	"minion.py:Minion.":    "listens on the minion's own bus",
	"modules/beacons.py:":  "listens on the minion's own bus",
	"modules/schedule.py:": "listens on the minion's own bus",

	"cloud/clouds/ec2.py:":   "its tags are not those of events",
	"loader/lazy.py:":        "its tags are not those of events",
	"modules/junos.py:":      "its tags are not those of events",
	"modules/win_lgpo.py:":   "its tags are not those of events",
	"spm/pkgfiles/":          "its tags are not those of events",
	"state.py:split_low_tag": "its tags are not those of events",
	"states/git.py:":         "its tags are not those of events",

	"engines/http_logstash.py:start unreadable":                                "the user chooses the pattern",
	"states/saltmod.py:wait_for_event unreadable":                              "the user chooses the pattern",
	"utils/event.py:EventReturn._filter unreadable":                            "the user chooses the pattern",
	"utils/reactor.py:Reactor.list_reactors unreadable":                        "the user chooses the pattern",
	"utils/event.py:SaltEvent._match_tag_":                                     "its callers are scanned",
	"netapi/rest_tornado/saltnado.py:EventListener.prefix_matcher unreadable":  "its callers are scanned",
	"daemons/masterapi.py:valid_minion_tag unreadable":                         "the master's own filter",
	"utils/event.py:SaltEvent._fire_ret_load_specific_fun unreadable":          "checkStates follows it",
	"minion.py:SyndicManager._process_event unreadable":                        "mastersPatterns has its test for a return",
	"netapi/rest_cherrypy/event_processor.py:SaltInfo.process":                 "acts only on tags that are reserved",
	"netapi/rest_tornado/event_processor.py:SaltInfo.process":                  "acts only on tags that are reserved",
	"netapi/rest_tornado/saltnado.py:SaltAPIHandler.get_minion_returns /new":   "is given only events under salt/job/",
	"netapi/rest_tornado/saltnado.py:SaltAPIHandler._disbatch_runner x/ret":    "x is a runner's tag, under salt/run/",
	"client/mixins.py:SyncClientMixin.cmd_sync x/ret":                          "x is a runner's or a wheel's tag, which are reserved",
	"master.py:AESFuncs._handle_minion_event _salt_error":                      "only logs it, and minions fire it",
	"client/__init__.py:LocalClient.get_iter_returns (salt/job|syndic/.*)/":    "both starts are reserved",
	"utils/batch_manager.py:BatchManager._handle_event ^salt/batch/":           "its start is reserved",
	"utils/batch_manager.py:BatchManager._handle_event ^salt/job/([^/]+)/ret/": "its start is reserved",
}

func isHarmless(use tagUse) bool {
	for start := range harmless {
		if strings.HasPrefix(use.Place+" "+use.Tag, start) {
			return true
		}
	}
	return false
}

func TestTheGuardKnowsSaltsTags(t *testing.T) {
	for _, s := range salts.Need(t) {
		t.Run(s.Version, func(t *testing.T) {
			t.Parallel()
			listens, fires := scanSalt(t, s.Python())
			for _, use := range listens {
				if passesInAnyForm(use.Tag) && !isHarmless(use) {
					t.Errorf("a minion can fire %q, for which %s listens", use.Tag, use.Place)
				}
			}
			for _, use := range fires {
				if !passesAsSaltFiresIt(use) {
					t.Errorf("the guard drops %q, which %s fires", use.Tag, use.Place)
				}
			}
		})
	}
}

func scanSalt(t *testing.T, python string) (listens, fires []tagUse) {
	t.Helper()
	scan := exec.CommandContext(t.Context(), python, "testdata/scan_tags.py")
	scan.Stderr = t.Output()
	out, err := scan.Output()
	if err != nil {
		t.Fatal(err)
	}
	var found struct{ Listens, Fires []tagUse }
	if err := json.Unmarshal(out, &found); err != nil {
		t.Fatal(err)
	}
	// Every Salt has these two, so a scan that misses one has gone blind.
	for _, tag := range []string{"salt/reactors/manage/add", "salt/minion/me/start"} {
		if !strings.Contains(string(out), `"`+tag+`"`) {
			t.Fatalf("the scan did not find %q", tag)
		}
	}
	return found.Listens, found.Fires
}

func passesInAnyForm(tag string) bool {
	return passes(texts("cmd", "_minion_event", "tag", tag), tag) || passes(eventList("", tag), tag)
}

func passesAsSaltFiresIt(use tagUse) bool {
	var mandate identity.Mandate
	if strings.HasPrefix(use.Place, "minion.py:Syndic.") {
		mandate = identity.Syndic
	}
	_, err := Check("me", mandate, texts("cmd", "_minion_event", "tag", use.Tag), nil)
	return err == nil
}
