//go:build linux

package doctor

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

var (
	filesDiffer    = verdict{"files-differ", "files", 5, `master1.*master2|master2.*master1`, "saltgate-files.txt"}
	centreCordoned = verdict{"master-not-ready", "masters", 5, "master1.*cordoned", "uncordon"}
	centreNoBridge = verdict{"no-bridge", "bridges", 5, "fleet default", "saltgate bridge"}
	centreStopped  = verdict{"master-down", "masters", 5, "master1", "start salt-master"}
)

var centreTrials = []trial{
	{
		"HAProxy with an idle limit of 5 s",
		verdict{"idle-limit", "idle", 4, `cut a silent connection after \d(\.\d)?s`, "raise"},
		func(s *scene) { s.idleHAProxy("5s", "15s") },
		nil,
	},
	{
		"path that forgets a connection after 5 s",
		verdict{"idle-limit", "idle", 4, "without a word.* 15s", "raise"},
		func(s *scene) { s.forgetful(5*time.Second, "15s") },
		nil,
	},
	{"master frozen for 15 s", verdict{"master-down", "masters", 5, "master1.* cannot use", "log and load"}, func(s *scene) {
		s.onlyLong()
		master := s.ownSite()
		master.Daemon.Signal(syscall.SIGSTOP)
		s.setUp()
		master.AwaitBridge("without its master", func(b admin.Bridge) bool { return b.Running && !b.MasterUp })
	}, nil},
	{"CA stopped", verdict{"ca-down", "ca", 5, "refused", "ca"}, func(s *scene) { s.ownCA().Stop() }, nil},
	{
		"NATS out of reach",
		verdict{"nats-down", "nats", 5, "connect to NATS", "NATS is up"},
		func(s *scene) { s.doctorFlags = []string{"--nats-url", "tls://" + s.Addr()} },
		nil,
	},
	{"NATS cluster killed", verdict{"nats-down", "nats", 5, "connect to NATS", "NATS is up"}, func(s *scene) {
		for _, node := range s.clusteredSite() {
			node.Kill()
		}
	}, nil},
	{"two of three NATS nodes killed", verdict{"nats-down", "nats", 5, "stream", "NATS"}, func(s *scene) {
		nodes := s.clusteredSite()
		nodes[1].Kill()
		nodes[2].Kill()
		s.setUp()
		s.Until("the last one has lost its quorum", func() error { return lab.Unless(lab.Get(nodes[0].Health) != http.StatusOK, "it has not") })
	}, nil},
	{
		"CA frozen by SIGSTOP",
		verdict{"ca-down", "ca", 5, "no answer within", "log"},
		func(s *scene) { s.ownCA().Signal(syscall.SIGSTOP) },
		nil,
	},
	{"another installation's CA", verdict{"foreign", "ca", 4, "not issued by this", "--ca-addr"}, func(s *scene) {
		other := lab.New(s.t, s.Programs)
		other.StartCA()
		s.doctorFlags = []string{"--ca-addr", other.CAAddr}
	}, nil},
	{"admin revoked", verdict{"not-on-roster", "ca", 5, "revoked", "token"}, func(s *scene) {
		s.Admin("ca", "issue", "--role", "admin", "--id", "former", "--out", s.Path("admin"))
		s.Admin("ca", "revoke", "--role", "admin", "former")
		s.CADir = s.Path("admin")
	}, nil},
	{"gateway stopped", verdict{"no-gateway", "gateways", 5, "0 running", "saltgate gateway"}, func(s *scene) {
		s.ownSite()
		s.site.Gateways[0].Stop()
	}, nil},
	{"bridge stopped", centreNoBridge, func(s *scene) {
		s.onlyLong()
		s.ownSite().Bridge.Stop()
		s.centreDoctor().expect(s.Lab, verdict{"no-bridge", "bridges", 5, "no bridge is running", "saltgate bridge"})
		s.join()
	}, nil},
	{"master stopped", centreStopped, func(s *scene) {
		s.onlyLong()
		stopMaster(s.ownSite())
	}, nil},
	{"master cordoned", centreCordoned, func(s *scene) {
		s.onlyLong()
		cordon(s, s.ownSite())
	}, nil},
	{"one file differs between two masters", filesDiffer, func(s *scene) {
		s.ownSite()
		s.startHealthy() // a bridge asks its master in a minion's name
		addOddMaster(s.site)
	}, func(s *scene, _ visit) { evenOut(s) }},
	{"balancer that redirects", verdict{"redirected", "url", 4, `redirects to "https://login.example.test/"`, "that URL"}, func(s *scene) {
		server := httptest.NewServer(http.RedirectHandler("https://login.example.test/", http.StatusFound))
		s.Cleanup(server.Close)
		s.url = server.URL
	}, nil},
	{"salt-minion that takes a job and never answers", verdict{"no-answer", "job", 3, `nats \d+ ms, minion FAILED`, "restart"}, func(s *scene) {
		s.ownSite()
		s.minion = s.NewMinion(labtest.Fleet, "hung", "standin_hangs: True\n").Join("--url", s.url)
		s.startHealthy()
		s.setUp()
		s.Until("the centre sees the minion", func() error { return s.site.Status().Health.Err() })
	}, nil},
	{"URL of a closed port", verdict{"refused", "url", 4, "refuses", "port"}, func(s *scene) { s.url = s.site.URL }, func(s *scene, v visit) {
		s.visit(s.Saltgate, "doctor", "--dir", s.CADir).expect(s.Lab, verdict{v.Cause, "url", 4, s.site.URL, "port"}) // it is the fleet's own
		labtest.Refused(s.t, s.TryAdmin("doctor", "--url", "salt.example.test"), "not a gateway URL")
		labtest.Refused(s.t, s.TryAdmin("doctor", "--idle-limit", "5s"), "--idle-limit")
	}},
}

func TestCentreDoctorNamesTheFault(t *testing.T) {
	runTrials(
		t, scene{site: startSite(labtest.NewWithStandIns(t))}, centreTrials, (*scene).centreDoctor, func(*scene, verdict) {},
	)
}

func TestIdleLimitAboveTheHeartbeatIsMeasured(t *testing.T) {
	site := startSite(labtest.NewWithStandIns(t))
	together(t, map[string]func(*testing.T){
		"cut": func(t *testing.T) {
			s := newScene(t, labtest.NewAlone(t), site)
			s.idleHAProxy("19s", "23s")
			s.expectIdle(`cut a silent connection after (1[6-9]|2[0-2])(\.\d)?s`)
		},
		"forgotten": func(t *testing.T) {
			s := newScene(t, labtest.NewAlone(t), site)
			s.forgetful(19*time.Second, "23s")
			s.expectIdle("without a word, after between 15s and 23s")
		},
		"kept": func(t *testing.T) {
			s := newScene(t, labtest.NewAlone(t), site)
			s.idleHAProxy("1m", "23s")
			s.expectIdle("kept a connection that was silent for 23s")
		},
	})
}

func (s *scene) idleHAProxy(limit, upTo string) {
	s.url = "https://" + s.haproxy(
		"127.0.0.1",
		"tcp",
		s.site.Gateways[0].Addr,
		"timeout tunnel "+limit,
	)
	s.doctorFlags = []string{"--idle-limit", upTo}
}

func (s *scene) forgetful(limit time.Duration, upTo string) {
	s.url, s.doctorFlags = "https://"+startRelay(s.Lab, "127.0.0.1", s.site.Gateways[0].Addr, limit).addr, []string{"--idle-limit", upTo}
}

func (s *scene) expectIdle(evidence string) {
	s.Helper()
	v := s.centreDoctor()
	v.expectHealthy(s.Lab)
	if v.last().Step != doctor.Idle || !regexp.MustCompile(evidence).MatchString(v.last().Evidence) {
		s.Errorf("want %q, got %+v", evidence, v.last())
	}
}

func (s *scene) ownCA() *lab.Process {
	l := lab.New(s.t, s.Programs)
	l.StartCA()
	s.CADir = l.CADir
	return l.Centre
}

func cordon(s *scene, m *lab.Master) {
	s.Run(s.Saltgate, "cordon", "--dir", m.BridgeDir)
	m.AwaitBridge("cordoned", func(b admin.Bridge) bool { return b.MasterUp && !b.Ready })
}

func stopMaster(m *lab.Master) {
	m.Daemon.Stop()
	m.AwaitBridge("without its master", func(b admin.Bridge) bool { return b.Running && !b.MasterUp })
}

// addOddMaster adds one that has the first one's file, with other content.
func addOddMaster(l *lab.Lab) {
	l.Write(filepath.Join(l.Files(labtest.Fleet), "top.sls"), "base: {}\n")
	l.Write(filepath.Join(l.Files("odd"), "top.sls"), "prod: {}\n")
	m := l.NewMaster(labtest.Fleet)
	l.Write(filepath.Join(m.Dir, "master.d", "files.conf"), "file_roots: {base: ["+l.Files("odd")+"]}\n")
	m.Start()
	l.Settle()
}

func evenOut(s *scene) {
	s.Write(filepath.Join(s.site.Files("odd"), "top.sls"), "base: {}\n")
	v := s.centreDoctor()
	v.expectHealthy(s.Lab)
	if files := v.Steps[slices.IndexFunc(v.Steps, func(f doctor.Finding) bool { return f.Step == doctor.Files })]; !regexp.MustCompile(`"master1" "master2".* 1 file`).MatchString(files.Evidence) {
		s.Errorf("want both masters with one file, got %+v", files)
	}
}
