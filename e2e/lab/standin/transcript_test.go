//go:build unix

package standin

import (
	"bytes"
	"crypto/rsa"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/salt"
)

var record = flag.Bool("record", false, "with -run Record: rewrite the transcript of the Salt release on PATH")

// releases have a transcript each.
var releases = []string{"3006", "3007", "3008"}

// transcribed names the messages of a transcript.
var transcribed = []string{
	"ping reply", "unreadable reply",
	"_auth pending", "_auth pending reply", "_auth", "_auth reply",
	"_pillar", "_pillar reply",
	"job test.echo", "_return test.echo", "_return test.echo reply", "_return grains.get",
	"_file_hash", "_file_hash reply", "_serve_file", "_serve_file reply", "_file_list reply", "_file_envs reply",
	"_minion_event salt/minion/web1/start", "_minion_event shop/sale", "_minion_event shop/sale reply", "_minion_event reply",
	"_mine", "_mine reply", "_mine_get", "_mine_get reply", "_mine_delete", "_mine_delete reply", "_mine_flush", "_mine_flush reply",
	"event salt/auth pend", "event salt/auth accept", "event salt/key accept", "event salt/key delete",
	"event minion/refresh/web1", "event salt/minion/web1/start", "event shop/sale", "event shop/listed",
	"event salt/job/JID/new test.echo", "event salt/job/JID/ret/web1 test.echo", "event salt/job/JID/ret/web1 grains.get",
}

// entry is one line of a transcript. The tests of package salt read Wire.
type entry struct {
	Name  string `json:"name"`
	Shape string `json:"shape"`
	Nonce string `json:"nonce,omitempty"`
	Wire  []byte `json:"wire,omitempty"`
}

func transcriptPath(release string) string { return filepath.Join("testdata", release+".jsonl") }

func TestRecord(t *testing.T) {
	if !*record {
		t.Skip("runs only with -record")
	}
	run, release := realSalt(t)
	var out bytes.Buffer
	for _, e := range converse(t, run) {
		check(t, json.NewEncoder(&out).Encode(e))
	}
	if !t.Failed() {
		check(t, writeFile(transcriptPath(release), out.Bytes()))
	}
}

func TestStandInsKeepToTranscripts(t *testing.T) {
	ours := converse(t, Main)
	for _, release := range releases {
		file, err := os.ReadFile(transcriptPath(release))
		check(t, err)
		theirs := map[string]string{}
		for line := range bytes.Lines(file) {
			var e entry
			check(t, json.Unmarshal(line, &e))
			theirs[e.Name] = e.Shape
		}
		for _, e := range ours {
			if e.Shape != theirs[e.Name] {
				t.Errorf("%s\n  stand-in: %s\n Salt %s: %s", e.Name, e.Shape, release, theirs[e.Name])
			}
		}
	}
}

// converse has a master and a minion exchange every transcribed message.
func converse(t *testing.T, run programs) (entries []entry) {
	t.Helper()
	s := newSite(t, run)
	p := newTap(t, s)
	web := newMinion(t, run, p.addr)
	s.enrol(t, web)
	s.call(t, `"hello"`, "test.echo", "hello")
	s.call(t, `"`+web.path("copied")+`"`, "cp.get_file", "salt://greeting", web.path("copied"))
	s.call(t, `true`, "event.send", "shop/sale", "{price: 3}")
	mine(t, s)
	web.expect(t, `{"local": "web"}`, 0, "salt-call", "grains.get", "role")
	askAsBridge(t, p.addr)
	s.expect(t, keyChange("deleted", accepted, "web1"), 0, "salt-key", "-y", "-d", "web1")

	for _, name := range transcribed {
		seen := p.await(t, name)
		e := entry{Name: name, Shape: strings.Join(shape("", seen.plain), " ")}
		// Ciphertext cannot be edited, so a telling message leaves its shape only.
		if !tellsOfHost(t, seen.plain) {
			e.Wire, e.Nonce = seen.wire, seen.nonce
		}
		entries = append(entries, e)
	}
	return entries
}

// askAsBridge sends the requests that none of the minion's functions does.
func askAsBridge(t *testing.T, addr string) {
	t.Helper()
	send := func(frame []byte) []byte {
		reply, err := exchange(t.Context(), addr, frame, patience)
		check(t, err)
		return reply
	}
	send(salt.Ping())
	wire := salt.NewMinion(minionKey(t), salt.Algos{})
	call := wire.SignIn("web1")
	session, err := wire.OpenSignIn("web1", call, send(call.Frame))
	check(t, err)
	ask := func(want string, load ...salt.Field) {
		call := wire.Request(session, load)
		if got, err := wire.OpenReply(session, call, send(call.Frame)); err != nil || toJSON(got) != want {
			t.Errorf("%s gave %s, %v; want %s", toJSON(dict(load...)), toJSON(got), err, want)
		}
	}
	ask(`["greeting"]`, text("cmd", "_file_list"), text("saltenv", "base"))
	ask(`["base"]`, text("cmd", "_file_envs"))
	ask(`null`, text("cmd", "_minion_event"), field("pretag", salt.Nil()),
		field("events", salt.List(dict(text("tag", "shop/listed"), field("data", dict(field("price", salt.Int(4))))))))

	stale := mapOf(wire.Request(session, nil).Frame).With("load", salt.Str(salt.NewKey().Seal(dict(), "")))
	if reply := salt.Value(send(stale.Pack())); reply.Text() != salt.BadLoad {
		t.Errorf("a request under another key gave %q", reply)
	}
}

func minionKey(t *testing.T) *rsa.PrivateKey {
	t.Helper()
	pem, err := os.ReadFile(filepath.Join("testdata", "throwaway-minion.pem"))
	check(t, err)
	key, err := salt.ParsePrivateKey(pem)
	check(t, err)
	return key
}

// shape lists each field of v with its type, as in ".load.jid:text". What
// grains hold is the host's own business.
func shape(path string, v salt.Value) []string {
	fields := []string{path + ":" + typeOf(v)}
	if !strings.HasSuffix(path, ".grains") {
		for _, f := range mapOf(v) {
			fields = append(fields, shape(path+"."+strings.ReplaceAll(f.Key, " ", "_"), f.Value)...)
		}
	}
	slices.Sort(fields)
	return fields
}

func typeOf(v salt.Value) string {
	_, isText := v.Bytes()
	_, isBool := v.Bool()
	_, isInt := v.Int()
	switch {
	case v.IsNil():
		return "nil"
	case v.IsMap():
		return "map"
	case v.IsList():
		return "list"
	case isText:
		return "text"
	case isBool:
		return "bool"
	case isInt:
		return "int"
	}
	return "other"
}

var pathOrAddress = regexp.MustCompile(`^/\w+/|\b\d+\.\d+\.\d+\.\d+\b`)

// tellsOfHost reports whether v holds grains, a path, an address or the name
// of this host.
func tellsOfHost(t *testing.T, v salt.Value) bool {
	t.Helper()
	name, err := os.Hostname()
	check(t, err)
	tells := func(v salt.Value) bool { return tellsOfHost(t, v) }
	for key, value := range v.Pairs() {
		if key.Text() == "grains" || tells(value) {
			return true
		}
	}
	words := strings.Fields(v.Text())
	return slices.Contains(words, name) ||
		slices.ContainsFunc(words, pathOrAddress.MatchString) && !strings.HasPrefix(v.Text(), "-----BEGIN") ||
		slices.ContainsFunc(slices.Collect(v.Items()), tells)
}
