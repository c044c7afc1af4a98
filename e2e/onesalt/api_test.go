package onesalt

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// api makes each call through the balancer, so that every other one meets a master that has not seen the one before.
func (p *pair) api() {
	c := p.login(p.apiURL)
	events := p.follow(c)
	var tags []string
	for range 2 {
		jid := p.must(c.first("/", lowstate("local_async", "web1", "test.echo", "async"), "jid"))
		p.WantIn("a job that has just been started", p.must(c.call("/jobs/"+jid, "")), `"Function":"test.echo"`)
		p.comesToHave("its result", `"web1":`, func() string { return p.must(c.call("/jobs/"+jid, "")) })
		tags = append(tags, "salt/job/"+jid+"/new", "salt/job/"+jid+"/ret/web1")
	}
	for n := range 2 {
		p.must(c.call(fmt.Sprint("/hook/build/", n), `{"ok": true}`))
		tags = append(tags, fmt.Sprint("salt/netapi/hook/build/", n))
	}
	for range 2 {
		curl := p.Run("curl", "-ksSf", p.apiURL, "-H", "X-Auth-Token: "+c.token, "-d", "client=local&tgt=web1&fun=test.ping")
		p.Want("curl", labtest.SortedJSON(curl), `{"return":[{"web1":true}]}`)
	}
	p.WantIn("pepper", p.pepper("web1", "test.echo", "hot"), `"web1": "hot"`)
	p.WantIn("pepper's runner", p.pepper("--client=runner", "test.arg", "mild"), `"mild"`)
	for _, tag := range tags {
		p.Until("/events has "+tag, func() error { return lab.Unless(events.count(tag) == 1, "it has it %d times", events.count(tag)) })
	}
	p.Want("reactions to webhooks", p.notes("reactions", "salt/netapi/hook/build"), "salt/netapi/hook/build/0\nsalt/netapi/hook/build/1")

	refusal := "401"
	if p.server == "rest_tornado" { // it has no logout, and sends a stranger to /login
		refusal = "302"
		p.Run(p.a.Salt.Python(), "-c", "import sys, salt.auth, salt.config; "+
			"salt.auth.LoadAuth(salt.config.master_config(sys.argv[1])).rm_token(sys.argv[2])", filepath.Join(p.a.Dir, "master"), c.token)
	} else {
		p.must(c.call("/logout", "{}"))
	}
	for _, m := range p.Masters {
		_, err := client{p.urlOf(m), c.token}.call("/", lowstate("local", "web1", "test.ping"))
		p.WantIn("a call on "+m.ID+" after the logout", fmt.Sprint(err), refusal)
	}
}

// pepper logs in, and makes one call.
func (p *pair) pepper(args ...string) string {
	p.Helper()
	return p.Run(append([]string{
		"env", "HOME=" + p.Dir, "SALTAPI_URL=" + p.apiURL, "SALTAPI_USER=ops", "SALTAPI_PASS=open sesame", "SALTAPI_EAUTH=sharedsecret",
		filepath.Join(p.a.Salt.Dir, "pepper"), "--ignore-ssl-errors", "--out=json",
	}, args...)...)
}

// startGated starts an orchestration, and returns once it stands before its gate.
func (p *pair) startGated(m *lab.Master, gate string) (jid string) {
	body := fmt.Sprintf(`[{"client": "runner_async", "fun": "state.orchestrate", "mods": "gated", "pillar": {"gate": %q}}]`, gate)
	jid = p.must(p.on(m).first("/", body, "jid"))
	p.awaitFile(gate + ".reached")
	return jid
}

func (p *pair) scaleIn() {
	gate := p.Path("scale-in")
	jid := p.startGated(p.a, gate)
	answered := make(chan string, 1)
	go func() {
		text, err := p.on(p.a).call("/", lowstate("local", "web1", "cmd.run", standStill(gate+"2", "done")))
		answered <- fmt.Sprint(text, err)
	}()
	p.awaitFile(gate + "2.reached")
	p.Check(syscall.Kill(p.a.Bridge.PID(), syscall.SIGTERM))
	p.awaitBalanced(false, p.a)
	p.Want("a lookup while it runs", p.runner(p.b, "jobs.lookup_jid", jid), `{"return":[{}]}`)
	p.Write(gate, "")
	p.WantIn("the orchestration", p.awaitResult(p.b, jid, "the end"), `"opened"`)
	if !p.a.Bridge.Running() {
		p.Errorf("the bridge has ended in the middle of a call")
	}
	p.Write(gate+"2", "")
	p.Want("the call", <-answered, `{"return":[{"web1":"done"}]}<nil>`)
	p.Want("the bridge's exit status", fmt.Sprint(p.a.Bridge.Wait()), "0")
	p.remove(p.a)
	p.WantIn("the orchestration, with its master gone", p.must(p.client.call("/jobs/"+jid, "")), "the end")
	p.WantIn("an admin's view of it", p.Admin("jobs", jid), "returned")
}

func (p *pair) death() {
	doomed := p.addMaster("")
	p.Settle()
	p.AwaitStatus(p.urlOf(doomed)+"/login", 200)
	jid := p.startGated(doomed, p.Path("death"))
	p.comesToHave("the list", "runner.state.orchestrate", func() string { return p.runner(p.b, "jobs.list_job", jid) })
	doomed.Bridge.Kill()
	p.remove(doomed)
	result := p.awaitResult(p.b, jid, "Interrupted")
	if !strings.Contains(result, `"success":false`) {
		p.Errorf("it is %s", result)
	}
	p.Write(p.Path("death"), "")
}
