package windows

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

const setRelease = "-s -w -X github.com/saltgate/saltgate/internal/command/cli.release="

func (h host) build(onC, source string, flags ...string) string {
	h.Helper()
	h.Run(h.goForWindows("build", slices.Concat(flags, []string{"-o", h.path(onC), source})...)...)
	return onC
}

func (h host) upgradeCommand(program string, flags ...string) []string {
	h.Helper()
	return append([]string{serviceProgram, "upgrade", program, "--sha256", h.sumOf(program)}, flags...)
}

// buildBroken returns a program whose main function has this body.
func (h host) buildBroken(name, imported, body string) string {
	h.Helper()
	source := h.Path(name + ".go")
	h.Write(source, fmt.Sprintf("package main\nimport %q\nfunc main() { %s }\n", imported, body))
	return h.build(`C:\`+name+".exe", source)
}

func TestAHost(t *testing.T) {
	need(t)
	h := newHost(t, usualLayout)
	first := h.build(`C:\My Downloads\saltgate-shim.exe`, "./cmd/saltgate-shim", "-ldflags="+setRelease+"v1.0.0")
	// Only the second is changed for Wine, as leave removes directories.
	second := h.build(`C:\second.exe`, "./cmd/saltgate-shim", h.oldRemoval(setRelease+"v2.0.0")...)
	crashes := h.buildBroken("crashes", "os", "os.Exit(7)")
	hangs := h.buildBroken("hangs", "time", "time.Sleep(5 * time.Minute)")

	out := h.run(first, "setup", "--token", h.token(), "--listen", fmt.Sprint("127.0.0.1:", h.minion.Port))
	h.WantIn("setup", out, `A master has heard from "win1"`)
	h.wantServing("v1.0.0")

	h.Step("a state gets its pillar and files", func() {
		h.SetPillar(labtest.Fleet, "colour: green")
		note := h.Path("note")
		h.Write(h.Files(labtest.Fleet)+"/note.txt", "it is {{ pillar.colour }}")
		h.Write(h.Files(labtest.Fleet)+"/note.sls", note+": {file.managed: [source: 'salt://note.txt', template: jinja]}")
		h.WantIn("the state", h.master.Command("win1", "state.apply", "note")["win1"], "New file")
		h.Want("its file", labtest.Read(note), "it is green")
		h.run(serviceProgram, "doctor")
	})
	h.Step("setup can be run again", func() {
		minion := h.minion.Daemon.PID()
		h.run(first, "setup", "--listen", fmt.Sprint("127.0.0.1:", h.minion.Port))
		h.Want("the minion's process", fmt.Sprint(h.minion.Daemon.PID()), fmt.Sprint(minion))
		h.wantServing("v1.0.0")
	})
	h.Step("a return outlasts an outage and a restart of the service", func() {
		events, began, mayEnd := h.master.Listen(), h.Path("began"), h.Path("may-end")
		jid := h.master.Async("win1", "cmd.run", fmt.Sprintf("echo once >>%s; until [ -e %s ]; do sleep 0.1; done; echo kept", began, mayEnd))
		h.Until("the job runs", func() error { return lab.Unless(labtest.Read(began) == "once", "it does not") })
		h.Gateways[0].Kill()
		h.await("cut off", func(s minionshim.Status) bool { return !s.Connected })
		h.Write(mayEnd, "")
		h.await("keeping the return", func(s minionshim.Status) bool { return s.OutboxMessages > 0 })

		h.run("net", "stop", "saltgate-shim")
		h.await("stopped", func(s minionshim.Status) bool { return !s.Running })
		h.run("net", "start", "saltgate-shim")
		h.Gateways[0].Start()
		h.Want("the return", events.Await("salt/job/"+jid+"/ret/win1").Get("return").Text(), "kept")
		h.await("rid of it", func(s minionshim.Status) bool { return s.OutboxMessages == 0 })
		h.Want("the job's runs", labtest.Read(began), "once")
	})
	h.Step("a program that crashes is rolled back", func() {
		h.wantServing("v1.0.0")
		labtest.Refused(h.Lab, h.try(h.upgradeCommand(crashes)...), "exit status 7")
		h.wantServing("v1.0.0")
	})
	h.Step("a program that hangs is rolled back", func() {
		labtest.Refused(h.Lab, h.try(h.upgradeCommand(hangs, "--deadline", "2s")...), "after 2s")
		h.wantServing("v1.0.0")
	})
	h.Step("a power cut during a trial brings the old program back", func() {
		h.Daemon("upgrade", h.withEnv(append([]string{"wine"}, h.upgradeCommand(hangs)...)...)...).Start()
		h.Until("it is on trial", func() error {
			record := labtest.Read(h.path(shimDir + `\upgrade.json`))
			return lab.Unless(strings.Contains(record, "on-trial"), "%s", record)
		})
		h.powerCycle()
		h.wantServing("v1.0.0")
		h.WantIn("why", h.status().RolledBack, "restarted during its trial")
	})
	h.Step("a good program replaces the one that runs", func() {
		h.WantIn("upgrade", h.run(h.upgradeCommand(second)...), "The shim is now v2.0.0")
		h.wantServing("v2.0.0")
	})
	h.Step("that one guards the next upgrade", func() {
		labtest.Refused(h.Lab, h.try(h.upgradeCommand(crashes)...), "exit status 7")
		h.wantServing("v2.0.0")
	})
	h.Step("a replaced program that still runs is in no upgrade's way", func() {
		h.run(h.upgradeCommand(first)...)
		h.wantServing("v1.0.0")
		h.run(second, "service", "install")
		h.wantServing("v2.0.0")
	})
	h.Step("the service is removed, and installed again", func() {
		h.run(serviceProgram, "service", "uninstall")
		h.wantNoService()
		h.Want("whether it runs", fmt.Sprint(h.status().Running), "false")
		h.run(serviceProgram, "service", "install")
		h.wantServing("v2.0.0")
	})
	h.Step("leave", func() {
		dropIn := h.path(h.salt.configDir() + `\minion.d\zz-saltgate.conf`)
		h.WantIn("the drop-in before", labtest.Read(dropIn), "master_port")
		h.WantIn("leave", h.run(serviceProgram, "leave"), "This host has left.")
		h.Want("the drop-in", labtest.Read(dropIn), labtest.NoFile)
		h.Until("the master has forgotten the key", func() error {
			_, err := os.Stat(h.master.KeyFile("win1"))
			return lab.Unless(err != nil, "it has not")
		})
		h.run(serviceProgram, "service", "uninstall")
		h.wantNoService()
	})
}
