//go:build unix

package standin

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/saltgate/saltgate/internal/salt"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCommandLineErrors(t *testing.T) {
	for line, want := range map[string]string{
		"salt-ssh":       "no Salt program",
		"salt web1 ping": "needs -c DIR",
		"salt --static":  "not defined",
	} {
		var stderr strings.Builder
		if status := Main(t.Context(), strings.Fields(line), io.Discard, &stderr); status != 2 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s gave status %d: %s", line, status, &stderr)
		}
	}
}

func TestStandIns(t *testing.T) {
	s := newSite(t, Main)
	web := newMinion(t, Main, s.conf.RequestAddr)
	s.enrol(t, web)
	t.Run("functions", func(t *testing.T) { functions(t, s, web) })
	t.Run("mine", func(t *testing.T) { mine(t, s) })
	t.Run("salt-call", func(t *testing.T) { saltCall(t, s, web) })
	t.Run("targets", func(t *testing.T) { targets(t, s) })
	s.stop()
	s.start(t)
	s.reach(t)
	t.Run("keys", func(t *testing.T) { keys(t, s) })
}

// shortTimeout is a short -t. From 3007 on, salt may overlook a very quick return
// until the next event, which its own check on the job then causes.
const shortTimeout = "3"

func (s *site) call(t *testing.T, want string, args ...string) {
	t.Helper()
	s.expect(t, `{"web1": `+want+`}`, 0, "salt", append([]string{"-t", shortTimeout, "web1"}, args...)...)
}

func functions(t *testing.T, s *site, web host) {
	t.Helper()
	s.call(t, `"a <b>"`, "test.echo", "a <b>")
	s.call(t, `{"a": [1, true]}`, "test.echo", "text={a: [1, true]}")
	s.call(t, `true`, "test.sleep", "0")
	s.call(t, `{"motto": "salt", "ports": [80, 443]}`, "pillar.items")
	s.call(t, `"web"`, "grains.get", "role")
	s.call(t, `""`, "grains.get", "absent")
	s.expect(t, `{"web1": "'no.such' is not available."}`, 1, "salt", "-t", shortTimeout, "web1", "no.such")

	copied := web.path("copied")
	s.call(t, `"`+copied+`"`, "cp.get_file", "salt://greeting", copied)
	if content, err := os.ReadFile(copied); string(content) != greeting {
		t.Errorf("cp.get_file wrote %q, %v", content, err)
	}
	s.call(t, `""`, "cp.get_file", "salt://absent", web.path("absent"))

	web.write(t, "lines", "one\n")
	s.call(t, `"Wrote 1 lines to \"`+web.path("lines")+`\""`, "file.append", web.path("lines"), "two")
	s.call(t, `"one\ntwo\n"`, "file.read", web.path("lines"))

	s.call(t, `true`, "event.send", "shop/sale", "{price: 3}")
	s.await(t, "shop/sale", text("id", "web1"), field("data:price", salt.Int(3)))
}

// A real minion returns before its master has the change to the mine.
func mine(t *testing.T, s *site) {
	t.Helper()
	s.call(t, `true`, "mine.send", "test.echo", "ore")
	s.call(t, `true`, "mine.send", "test.ping")
	s.settle(t, `{"web1": "ore"}`, "mine.get", "role:web", "test.echo", "grain")
	s.call(t, `true`, "mine.delete", "test.echo")
	s.settle(t, `{}`, "mine.get", "*", "test.echo")
	s.settle(t, `{"web1": true}`, "mine.get", "*", "test.ping")
	s.call(t, `true`, "mine.flush")
	s.settle(t, `{}`, "mine.get", "*", "test.ping")
}

func saltCall(t *testing.T, s *site, web host) {
	t.Helper()
	web.expect(t, `{"local": "from here"}`, 0, "salt-call", "test.echo", "from here")
	s.await(t, "salt/job/*/ret/web1", text("return", "from here"))
	web.expect(t, `{"local": "`+throwawayFinger+`"}`, 0, "salt-call", "--local", "key.finger")
	web.expect(t, "", 255, "salt-call", "no.such")
}

var jidPattern = regexp.MustCompile(`\d{20}`)

func targets(t *testing.T, s *site) {
	t.Helper()
	s.expect(t, `{"web1": true}`, 0, "salt", "-t", shortTimeout, "-L", "web1", "test.ping")
	s.expect(t, `{"web1": true}`, 0, "salt", "-t", shortTimeout, "-G", "role:web", "test.ping")
	s.expect(t, "No minions matched the target. No command was sent, no jid was assigned.\n{}", 2, "salt", "-G", "role:db", "test.ping")

	out, status := s.command(t, "salt", "--async", "web*", "test.echo", "later")
	jid := jidPattern.FindString(out)
	if out != "Executed command with job ID: "+jid || status != 0 {
		t.Fatalf("--async gave status %d: %s", status, out)
	}
	s.await(t, "salt/job/"+jid+"/new", field("minions", textList([]string{"web1"})), text("fun", "test.echo"))
	s.await(t, "salt/job/"+jid+"/ret/web1", text("return", "later"))

	s.acceptSilent(t, "silent")
	out, status = s.hurry(t, "silent", "test.ping")
	want := `{"silent": "Minion did not return. [No response]\nThe minions may not have all finished running and any remaining ` +
		`minions will return upon completion. To look up the return data for this job later, run the following command:\n\n` +
		`salt-run jobs.lookup_jid ` + jidPattern.FindString(out) + `"}`
	if out != want || status != 1 {
		t.Errorf("a silent minion gave status %d: %s", status, out)
	}
}

// acceptSilent files web1's key under another id, as a bridge does.
func (s *site) acceptSilent(t *testing.T, id string) {
	t.Helper()
	key, err := os.ReadFile(s.path("pki/minions/web1"))
	check(t, err)
	s.write(t, "pki/minions/"+id, string(key))
}

func keys(t *testing.T, s *site) {
	t.Helper()
	s.acceptSilent(t, "silent")
	s.expectKeys(t, accepted, `["silent", "web1"]`)
	pendingKeys(t, s)
	s.expect(t, keyChange("deleted", accepted, "silent"), 0, "salt-key", "-y", "-d", "silent")
	s.await(t, "salt/key", text("act", "delete"), text("id", "silent"))
	s.expect(t, "The key glob 'silent' does not match any unaccepted keys.", 0, "salt-key", "-y", "-d", "silent")
	s.reach(t)
	s.expect(t, keyChange("deleted", accepted, "web1"), 0, "salt-key", "-y", "-D")
	s.await(t, "salt/key", text("act", "delete"), text("id", "web1"))
	s.expectKeys(t, accepted, `[]`)
}

// throwawayFinger is what Salt prints for testdata/throwaway-minion.pem.
const throwawayFinger = "6b:1a:0f:3f:0a:46:27:ad:96:f0:62:6f:65:8a:25:98:10:b7:e7:d9:44:ef:21:f9:b9:1d:bc:a5:36:d5:a4:a0"

func pendingKeys(t *testing.T, s *site) {
	t.Helper()
	key, err := os.ReadFile(s.path("pki/minions/web1"))
	check(t, err)
	s.write(t, "pki/minions_pre/asking", string(key))
	s.expect(t, `{"minions_pre": {"asking": "`+throwawayFinger+`"}}`, 0, "salt-key", "-f", "asking")
	s.expect(t, keyChange("rejected", pending, "asking"), 0, "salt-key", "-y", "-r", "asking")
	s.await(t, "salt/key", text("act", "reject"), text("id", "asking"))
	s.expect(t, keyChange("deleted", rejected, "asking"), 0, "salt-key", "-y", "-d", "asking")
}
