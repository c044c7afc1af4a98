//go:build linux

package accidents

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

// follow runs the commands of a section of the manual at the centre, and returns what the last has printed.
func (s *site) follow(heading string, replace ...string) (out string) {
	s.Helper()
	for _, command := range s.manual(heading) {
		args := strings.Fields(strings.NewReplacer(replace...).Replace(strings.Join(command[1:], " ")))
		if slices.Equal(args, []string{"ca", "serve"}) {
			serving := s.saysAnew(s.Centre, "ca is serving")
			s.Centre.Start()
			serving()
		} else {
			out = s.Admin(args...)
		}
	}
	return out
}

func (s *site) backUp() {
	key, err := age.GenerateX25519Identity()
	s.Check(err)
	s.Write(s.Path("backup-key.txt"), key.String()+"\n")
	s.Check(os.RemoveAll(s.Path("saltgate.tar.gz.age")))
	s.follow("Take a backup", "age1...", key.Recipient().String())
}

func (s *site) loseTheCentre() {
	s.beforeLedgerIsLost()
	s.Centre.Kill()
	s.Run("find", s.CADir, "-mindepth", "1", "-delete")
}

// witnesses returns the directory of each gateway and bridge that runs.
func (s *site) witnesses() map[*lab.Process]string {
	all := map[*lab.Process]string{s.a.Bridge: s.a.BridgeDir, s.b.Bridge: s.b.BridgeDir}
	for _, g := range s.Gateways {
		if g.Running() {
			all[g.Process] = g.Dir
		}
	}
	return all
}

func (s *site) epoch() uint32 {
	return lab.Decode[[]caapi.Fleet](s.Lab, s.Admin("ca", "fleet", "--json"))[0].FleetEpoch
}

func restoreFromAnOldBackup(s *site) {
	stolen, late := s.newHost(s.newID("stolen")), s.newHost(s.newID("late"))
	stolen.Join().Shim.Start()
	once := s.Token()
	s.backUp()

	s.Run(late.JoinCommand("--token", once, "--id", late.ID)...)
	late.Start()
	s.Admin("ca", "revoke", stolen.ID)
	s.Admin("ca", "fleet", "default", "--rotate")
	lateGateway := s.AddGateway("--plain-http")
	s.awaitAll(late)
	lastEpoch := s.epoch()

	s.loseTheCentre()
	for witness := range s.witnesses() {
		witness.Kill()
		witness.Start()
	}
	s.follow("The centre is lost")

	s.awaitAll(late)
	lateGateway.AwaitReady()
	s.awaitStanding(stolen.ID, "revoked")
	s.awaitCut(stolen, "revoked")
	s.shows(`learnt: minion "`+stolen.ID+`" is revoked`, "restore", "--report")
	s.shows(`heard from: gateway "`+lateGateway.ID+`"`, "restore", "--report")
	if epoch := s.epoch(); epoch <= lastEpoch {
		s.Errorf("the fleet's epoch went from %d to %d", lastEpoch, epoch)
	}
	labtest.Refused(s.T, s.newHost("again").TryJoin("--token", once, "--id", "again"), "spent")

	lateGateway.Kill()
	s.Admin("ca", "revoke", lateGateway.ID)
	s.retire(stolen, late)
}

func restoreWithNoWitness(s *site) {
	s.backUp()
	late := s.newHost(s.newID("late")).Join().Start()
	s.awaitAll(late)
	s.loseTheCentre()
	for witness, dir := range s.witnesses() {
		witness.Kill()
		s.Check(os.Remove(filepath.Join(dir, "roster.log")))
		witness.Start()
	}
	s.follow("The centre is lost")

	s.awaitStanding(late.ID, "suspended")
	s.shows(`unconfirmed: minion "`+late.ID+`"`, "restore", "--report")
	s.shows("revoke it again", "restore", "--report")
	s.awaitList(s.a, late.ID, "minions_pre")
	s.saltKey(s.a, "-a", late.ID)
	s.awaitAll(late)
	s.retire(late)
}

func wrongAddresses(s *site) {
	nowhere, gateway := s.Addr(), s.Gateways[0]
	restartCA := func(flags ...string) {
		s.Centre.Stop()
		serving := s.saysAnew(s.Centre, "ca is serving")
		usual := s.Centre.Args
		s.Centre.Args = slices.Concat(usual, flags)
		s.Centre.Start()
		s.Centre.Args = usual
		serving()
	}
	restartCA("--url", "https://"+nowhere, "--ca-advertise", nowhere, "--nats-advertise", "tls://"+nowhere)
	s.awaitAll()
	s.Run(s.Shim, "rekey", "--dir", s.web2.ShimDir) // which renews
	s.Run(s.Saltgate, "rekey", "--dir", gateway.Dir)
	gateway.Kill()
	gateway.Start()
	s.web2.Shim.Kill()
	s.web2.Shim.Start()
	gateway.AwaitReady()
	s.awaitAll()
	s.Run(s.Saltgate, "rekey", "--dir", gateway.Dir)
	restartCA("--url", s.URL)
}

func fullCentre(s *site) {
	s.Centre.Says("the disk of NATS is low")
	restarted := s.saysAnew(s.Centre, "starting NATS again")
	for range 2 { // the first uses the reserve up
		s.Fill(s.CADir)
		s.a.Async("web1", "test.echo", strings.Repeat("x", 100_000))
		restarted()
	}
	s.Until("NATS cannot store a job", func() error {
		s.Fill(s.CADir)
		jid := s.a.Async("web1", "test.ping")
		return lab.Unless(strings.Contains(s.verdict(jid, "web1"), "no job has the jid"), "it has stored %s", jid)
	})
	s.Check(os.Remove(filepath.Join(s.CADir, "filler")))
}

func fullMaster(s *site) {
	events, gate := s.a.Listen(), s.Path(s.newID("gate"))
	jid := s.a.Async("web2", "cmd.run", "sh -c 'until [ -e "+gate+" ]; do sleep 0.1; done'")
	s.awaitVerdict(jid, "web2", "delivered")
	turnedAway := s.saysAnew(s.web2.Shim, "is full")
	filler := s.Fill(cacheOf(s.a.Dir))
	s.Write(gate, "")
	turnedAway()
	s.a.AwaitBridge("short of room", func(b admin.Bridge) bool { return strings.Contains(b.Why, "is full") })
	s.web2.Await("holding the return", func(now minionshim.Status) bool { return now.OutboxMessages > 0 })
	s.Check(os.Remove(filler))
	events.Await("salt/job/" + jid + "/ret/web2")
	if s.Real && !strings.Contains(s.a.Try("salt-run", "jobs.lookup_jid", jid).Out, "web2") {
		s.Errorf("the job cache lacks the return")
	}
}

// empty does to files what a power cut does on a disk that lies about its flushes.
func (s *site) empty(dir string, patterns ...string) {
	s.Helper()
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(dir, pattern))
		if len(paths) == 0 {
			s.Fatalf("%s has no %s", dir, pattern)
		}
		for _, path := range paths {
			s.Check(os.Truncate(path, 0))
		}
	}
}

func powerCutAtTheCentre(s *site) {
	parts := []*lab.Process{s.Centre, s.Gateways[0].Process, s.b.Bridge}
	restart := func(whileDown func()) {
		for _, p := range parts {
			p.Kill()
		}
		whileDown()
		serving := s.saysAnew(s.Centre, "ca is serving")
		for _, p := range parts {
			p.Start()
		}
		serving()
		s.Gateways[0].AwaitReady()
	}
	restart(func() {}) // a start makes the spare copies of what is new
	mended := s.saysAnew(s.Centre, "an empty state file")
	restart(func() {
		s.empty(s.CADir, "journal/*", "ca/ca.json", "admin/identity.json")
		s.empty(s.Gateways[0].Dir, "roster.log", "cert.pem", "identity.json", "reached.json")
		s.empty(s.b.BridgeDir, "roster.log", "root.pem")
		s.empty(s.b.Dir, "pki/saltgate/bridge.pem")
	})
	mended()
	s.awaitAll()
	s.b.Bridge.Kill()
	s.empty(s.b.Dir, "pki/saltgate/master.json", "pki/minions/web1")
	s.b.Bridge.Start()
}
