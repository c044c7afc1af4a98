package parity

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/salt"
)

var everyone = []string{"db1", "web1", "web2"}

func targets() []check {
	target := func(name, flag, expression string, ids ...string) check {
		return check{name: name, both: true, want: each("True", ids...), do: command(append(strings.Fields(flag), expression, "test.ping")...)}
	}
	return []check{
		target("glob", "", "w?b[12]*", "web1", "web2"),
		target("list", "-L", "web2,db1", "web2", "db1"),
		target("PCRE", "-E", "(?!web2).*1$", "web1", "db1"),
		target("grain", "-G", "role:web", "web1", "web2"),
		target("grain PCRE", "-P", "role:d.", "db1"),
		target("pillar", "-I", "tier:front", "web1", "web2"),
		target("pillar PCRE", "-J", "secret:of-.*1", "web1", "db1"),
		target("subnet", "-S", "127.0.1.0/24", "web1", "web2"),
		target("compound", "-C", "G@role:web and not web2 or I@tier:back", "web1", "db1"),
		target("nodegroup", "-N", "mixed", "web2", "db1"),
		{name: "no match", do: command("-G", "role:none", "test.ping"), has: []string{"No minions matched", "exit status 2"}},
		{name: "a grain just set", want: each("True", "db1"), do: func(s seat) string {
			s.salt("db1", "grains.setval", "rack", "seven")
			return eventually("True", func() string { return s.across().salt("-G", "rack:seven", "test.ping") })
		}},
	}
}

func jobs() []check {
	lookup := func(s, at seat) string {
		jid := s.async("web1", "test.echo", "later")
		s.await("salt/job/"+jid+"/ret/", from("web1"))
		return at.run("jobs.lookup_jid", jid)
	}
	return []check{
		{
			// One at a time, since who shares a batch depends on who answers the first ping first.
			name: "batches", do: command("-b", "1", "*", "test.echo", "batch"),
			has: []string{"run on ['db1']", "run on ['web1']", "run on ['web2']", "'db1': 'batch'", "'web1': 'batch'", "'web2': 'batch'"},
		},
		{
			name: "several functions in one job",
			do:   command("db1", "test.echo,test.ping", "one", ","),
			want: "{'db1': {'test.echo': 'one', 'test.ping': True}}",
		},
		{
			name: "a failing command's exit status",
			do:   command("web1", "cmd.run_all", "exit 3", "python_shell=True"),
			has:  []string{"'retcode': 3", "exit status 1"},
		},
		{name: "an unknown function", do: command("web2", "no.such"), has: []string{"'no.such' is not available", "exit status 1"}},
		{name: "`--async` and `jobs.lookup_jid`", both: true, want: "{'web1': 'later'}", do: func(s seat) string { return lookup(s, s) }},
		{
			name: "`jobs.lookup_jid` on another master",
			want: "{'web1': 'later'}",
			do:   func(s seat) string { return lookup(s, s.across()) },
		},
		{
			name: "`jobs.list_job` on another master",
			has:  []string{"'Function': 'test.echo'", "'Minions': ['web1']", "'return': 'listed'"},
			do: func(s seat) string {
				jid := s.async("web1", "test.echo", "listed")
				return eventually("'return'", func() string { return s.across().run("jobs.list_job", jid) })
			},
		},
		{
			name: "`saltutil.find_job` and `kill_job`",
			has:  []string{"'fun': 'test.sleep', 'arg': [600]", "{'db1': 'Signal 9 sent to job JID at pid N'}\n{'db1': {}}"},
			do: func(s seat) string {
				jid := s.async("db1", "test.sleep", "600")
				find := func() string { return s.across().salt("db1", "saltutil.find_job", jid) }
				return lines(eventually("test.sleep", find), s.salt("db1", "saltutil.kill_job", jid), eventually("{}", find))
			},
		},
		{name: "a job that outlasts `--timeout`", do: command("-t", "1", "web2", "test.sleep", "4"), want: each("True", "web2")},
		{name: "`salt-call`", want: "{'local': 'of-web1'}", do: func(s seat) string { return s.call("web1", "pillar.get", "secret") }},
	}
}

func states() []check {
	return []check{
		{
			name: "highstate",
			do:   command("*", "state.highstate"),
			has:  []string{"db1 knows of-db1", "web1 knows of-web1", "web2 knows of-web2", "Recursively updated"},
		},
		{name: "a failing state", do: command("web1", "state.apply", "broken"), has: []string{"'result': False", "Failure!", "exit status 1"}},
		{
			name: "orchestration",
			do:   runner("state.orchestrate", "rollout"),
			has:  []string{"'db1': 'migrated'", "hello web1", "'retcode': 0"},
			both: true,
		},
		{name: "`saltutil.sync_all`", has: []string{"'modules': ['modules.fresh']", each("'new'", everyone...)}, do: func(s seat) string {
			s.put("def word() -> str:\n    return 'new'\n", s.Files(s.master.Fleet), "_modules", "fresh.py")
			return lines(
				s.salt("*", "saltutil.sync_all"),
				eventually(each("'new'", everyone...), func() string { return s.salt("*", "fresh.word") }),
			)
		}},
	}
}

func peers() []check {
	return []check{
		{
			name: "`publish.publish`", want: each("{'db1': 'peer'}", "web1", "web2"),
			do: command("web*", "publish.publish", "db1", "test.echo", "peer", "timeout=60"),
		},
		{name: "a peer's job that the master forbids", do: command("web1", "publish.publish", "db1", "test.ping"), want: each("{}", "web1")},
		{
			name: "`publish.runner`",
			do:   command("*", "publish.runner", "test.arg", "arg=[7]"),
			want: each("{'args': [7], 'kwargs': {}}", everyone...),
		},
	}
}

func daemonDown() []check {
	return []check{
		{name: "`salt-call state.apply` with the daemon stopped", has: []string{"alone web2", "'result': True"}, do: func(s seat) string {
			s.minion("web2").Daemon.Kill()
			defer s.restart("web2")
			return s.call("web2", "state.apply", "greet", "pillar={greeting: alone}")
		}},
		{
			name: "A job published while the daemon restarts", want: "0 return(s)",
			do: func(s seat) string {
				s.minion("db1").Daemon.Kill()
				jid := s.async("db1", "test.ping")
				s.restart("db1")
				if got := s.salt("db1", "test.sleep", "2"); got != each("True", "db1") {
					return got
				}
				return fmt.Sprint(len(s.events("salt/job/"+jid+"/ret/")), " return(s)")
			},
			differs: &difference{"1 return(s)", "lost", "it runs when the minion is back, unless it has [expired](delivery.md#jobs)"},
		},
		{
			name: "`salt/auth` when a minion starts", want: "fired: true",
			do: func(s seat) string {
				signIns := func() int {
					return len(slices.DeleteFunc(s.events("salt/auth"), func(e salt.Map) bool { return !from("web2")(e) }))
				}
				s.salt("web2", "test.ping") // a bridge signs in once by itself, at the minion's first message to its master
				s.across().salt("web2", "test.ping")
				before := signIns()
				s.minion("web2").Daemon.Kill()
				if !s.restart("web2") {
					return "it did not start"
				}
				return fmt.Sprint("fired: ", signIns() > before)
			},
		},
	}
}

// restart starts a stopped daemon, and waits until it has said so.
func (w *world) restart(id string) (started bool) {
	starts := func() int { return len(w.events("salt/minion/" + id + "/start")) }
	before := starts()
	// Salt takes a killed daemon that nobody has reaped yet for a running one.
	_ = os.RemoveAll(filepath.Join(w.minion(id).Dir, "var", "run"))
	w.minion(id).Daemon.Start()
	return eventually("true", func() string { return fmt.Sprint(starts() > before) }) == "true"
}
