package guard

import (
	"regexp"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Tags are matched here as Salt's listeners match them: by their start, their end
// or a part, and not by whole words. source_test.go holds these lists to the
// source of each installed Salt.
var (
	mastersPrefixes = []string{
		"salt/auth", "salt/key", "salt/job/", "salt/run/", "salt/wheel/", "salt/batch/", "salt/presence/", "salt/cloud/",
		"salt/cluster/", "salt/netapi/", "salt/fileserver/", "salt/queue/", "salt/stats/", "salt/event/", "salt/syndic/",
		"salt/master/", "cluster/peer", "cluster/event", "cluster/runner/", "cluster/raft/", "minion/refresh/",
		"resource/refresh/", "rotate_aes_key", "rotate_cluster_aes_key", "syndic/", "saltgate/",
	}
	mastersPatterns = []*regexp.Regexp{
		// A master takes these for a cluster peer's job, with or without a slash after "job".
		regexp.MustCompile(`(?s)^salt/job.*(/publish$|/new|/ret/)`),
		// A syndic forwards these as returns, whatever their first word.
		regexp.MustCompile(`^[^/]*/job/[^/]{20}(_[^/]*)?/ret(/|$)`),
		// A master's older tags are a bare jid, and a few words.
		regexp.MustCompile(`^([0-9]{20}|(auth|key|new_job)$)`),
	}

	// Each of these captures the id of the minion that the event is about.
	aboutAMinion = []*regexp.Regexp{
		regexp.MustCompile(`^salt/(?:minion|beacon)/([^/]*)`),
		regexp.MustCompile(`^salt/state_result/[^/]*/?([^/]*)`),
	}
	// A minion fires these when it starts a job, and as the job goes on.
	jobProgress = regexp.MustCompile(`^salt/job/[^/]+/(?:start/([^/]+)|prog/([^/]+)/[0-9]+)$`)
)

// mayFire reports whether the minion with id may fire tag with data that is all
// its own choice.
func mayFire(id, tag string) bool {
	// Reactors take the id from the data of these.
	announcesAStart := tag == "minion_start" || tag == "syndic_start" || strings.HasPrefix(tag, "salt/minion/")
	return !announcesAStart && mayFireStamped(id, tag)
}

// mayFireStamped is mayFire for an event in whose data the bridge has set the id.
func mayFireStamped(id, tag string) bool {
	return !malformed(tag) && !mastersOwn(tag) && !aboutAnother(id, tag)
}

// malformed reports whether tag does harm whatever comes before it. An empty line
// ends a tag, and the rest is read as data. Reactors look for their tag anywhere.
func malformed(tag string) bool {
	return tag == "" || strings.Contains(tag+"\n", "\n\n") || strings.Contains(tag, "salt/reactors/manage")
}

func mastersOwn(tag string) bool {
	starts := func(prefix string) bool { return strings.HasPrefix(tag, prefix) }
	matches := func(pattern *regexp.Regexp) bool { return pattern.MatchString(tag) }
	return slices.ContainsFunc(mastersPrefixes, starts) || slices.ContainsFunc(mastersPatterns, matches)
}

func aboutAnother(id, tag string) bool {
	return slices.ContainsFunc(aboutAMinion, func(pattern *regexp.Regexp) bool {
		match := pattern.FindStringSubmatch(tag)
		return match != nil && match[1] != id
	})
}

func isOwnProgress(id, tag string) bool {
	match := jobProgress.FindStringSubmatch(tag)
	return match != nil && match[1]+match[2] == id && !malformed(tag)
}

func errReserved(tag string) error {
	return fault.New("use a tag of your own, like myco/deploy/done", "the tag %.80q belongs to the master or to another minion", tag)
}
