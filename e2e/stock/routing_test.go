package stock

import (
	"crypto/rand"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// differ gives each master files and a pillar that name it.
func (s *site) differ() {
	for _, m := range s.Masters {
		m.SetPillar("origin: " + m.ID + "\n")
		s.Write(filepath.Join(m.Files(), "origin"), m.ID)
		s.Write(filepath.Join(m.Files(), "late"), m.ID)
	}
	// Each run waits at a gate, and then fetches a file from a process of its own, as parallel states do.
	s.Write(filepath.Join(s.Files(labtest.Fleet), "deploy.sls"), fmt.Sprintf(`
{%% set to = %q ~ '/' ~ pillar.run ~ '/' ~ grains.id %%}
{{ to }}/pillar:
  file.managed: [contents: {{ pillar.origin }}, makedirs: True]
{{ to }}/early:
  file.managed: [source: 'salt://origin']
gate:
  cmd.run: [name: 'until [ -e {{ to }}/../open ]; do sleep 0.1; done']
{{ to }}/late:
  file.managed: [source: 'salt://late', parallel: True]
`, s.Path("deployed")))
}

func (s *site) deployed(run, id string) string {
	dir := s.Path("deployed", run, id)
	return labtest.Read(dir, "pillar") + " " + labtest.Read(dir, "early") + " " + labtest.Read(dir, "late")
}

func (s *site) deployUpToTheGate(from *lab.Master, run string) (jid string) {
	jid = from.Async("*", "state.apply", "deploy", "concurrent=True", "pillar={run: "+run+"}")
	for _, m := range s.Minions {
		s.Until(m.ID+" is at the gate", func() error {
			return lab.Unless(labtest.Read(s.Path("deployed", run, m.ID, "early")) != labtest.NoFile, "it is not")
		})
	}
	return jid
}

func TestAJobSeesOneMaster(t *testing.T) {
	s := newSite(t, 2, "file_recv: True\npeer_run: {'.*': [config.get]}\n")
	s.differ()
	for _, m := range s.Masters {
		m.Configure("origin: " + m.ID + "\n")
	}
	s.start("", "web1", "web2")
	buses := map[*lab.Master]*lab.Events{s.a: s.a.Listen(), s.b: s.b.Listen()}

	s.Step("two state runs at once", func() {
		for _, from := range s.Masters {
			s.deployUpToTheGate(from, from.ID)
		}
		for _, from := range s.Masters {
			s.Write(s.Path("deployed", from.ID, "open"), "")
			for _, m := range s.Minions {
				s.Until("the run ends", func() error {
					return lab.Unless(labtest.Read(s.Path("deployed", from.ID, m.ID, "late")) != labtest.NoFile, "it has not")
				})
				s.Want(from.ID+"'s run on "+m.ID, s.deployed(from.ID, m.ID), strings.Repeat(from.ID+" ", 2)+from.ID)
			}
		}
	})
	s.Step("two uploads at once", func() {
		large, small := s.Path("large"), s.Path("small")
		content := strings.Repeat(rand.Text(), 20_000_000/26)
		s.Write(large, content)
		s.Write(small, "small")
		uploaded := func(to *lab.Master, name string) string {
			return labtest.Read(to.Dir, "cache", "minions", "web1", "files", name)
		}
		jid := s.a.Async("web1", "cp.push", large, "upload_path=/large", "remove_source=True")
		s.Until("the upload begins", func() error { return lab.Unless(uploaded(s.a, "large") != labtest.NoFile, "it has not") })
		s.Want("the small one", s.b.Command("web1", "cp.push", small, "upload_path=/small")["web1"], "true")
		buses[s.a].Await("salt/job/" + jid + "/ret/web1")
		if uploaded(s.a, "large") != content || uploaded(s.b, "large") != labtest.NoFile || uploaded(s.b, "small") != "small" {
			s.Errorf("the large file has %d bytes on its master, and %d on the other", len(uploaded(s.a, "large")), len(uploaded(s.b, "large")))
		}
	})
	s.Step("refresh_pillar, and then -I", func() {
		for _, from := range s.Masters {
			from.SetPillar("origin: " + from.ID + "\nrelease: by-" + from.ID + "\n")
			from.Command("*", "saltutil.refresh_pillar", "wait=True")
			s.Want("-I on "+from.ID, fmt.Sprint(from.Command("-I", "release:by-"+from.ID, "test.ping")), "map[web1:true web2:true]")
		}
	})
	s.Step("events and runners", func() {
		for _, from := range s.Masters {
			from.Command("*", "event.send", "hello/"+from.ID)
			s.becomes("the count of events", "2", func() string { return fmt.Sprint(len(buses[from].Tagged("hello/" + from.ID))) })
			s.Want(
				"the runner",
				fmt.Sprint(from.Command("*", "publish.runner", "config.get", "origin")),
				fmt.Sprintf(`map[web1:%q web2:%[1]q]`, from.ID),
			)
		}
	})
	s.Step("a cordoned master serves its own jobs", func() {
		s.Run(s.Saltgate, "cordon", "--dir", s.b.BridgeDir)
		defer s.Run(s.Saltgate, "uncordon", "--dir", s.b.BridgeDir)
		s.b.AwaitBridge("cordoned", func(b admin.Bridge) bool { return !b.Ready })
		s.Want("the file", fmt.Sprint(s.b.Command("*", "cp.get_file_str", "salt://origin")), `map[web1:"master2" web2:"master2"]`)
	})
	s.Step("spreading is a setting of the fleet", func() {
		s.Admin("ca", "fleet", "default", "--spread-requests")
		defer s.Admin("ca", "fleet", "default", "--spread-requests=false")
		s.Until("both masters' jobs see one", func() error {
			a, b := s.a.Command("web1", "cp.get_file_str", "salt://origin"), s.b.Command("web1", "cp.get_file_str", "salt://origin")
			return lab.Unless(len(a) == 1 && maps.Equal(a, b), "%v and %v", a, b)
		})
	})
	s.Step("a run fails when its master goes", func() {
		s.becomes(
			"the file",
			`map[web1:"master1" web2:"master1"]`,
			func() string { return fmt.Sprint(s.a.Command("*", "cp.get_file_str", "salt://origin")) },
		)
		jid := s.deployUpToTheGate(s.a, "orphan")
		s.a.Daemon.Kill()
		s.a.Bridge.Kill()
		s.Write(s.Path("deployed", "orphan", "open"), "")
		for _, m := range s.Minions {
			result := buses[s.b].Await("salt/job/" + jid + "/ret/" + m.ID)
			s.WantIn("the result", string(result.Get("return")), "the job's master left")
			s.Want("the files", s.deployed("orphan", m.ID), "master1 master1 no such file")
		}
	})
}
