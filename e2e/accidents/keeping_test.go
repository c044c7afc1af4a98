//go:build linux

package accidents

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

func TestBackups(t *testing.T) {
	s := &site{Lab: labtest.NewWithStandIns(t), t: t}
	key, err := age.GenerateX25519Identity()
	s.Check(err)
	keyFile, scheduled := s.Path("key.txt"), s.Path("backups")
	s.Write(keyFile, "\ufeff# created by age-keygen\r\n"+key.String()+"\r\n")
	s.Write(filepath.Join(scheduled, "notes.txt"), "")
	s.StartCA("--backup-dir", scheduled, "--backup-every", "1s", "--backup-keep", "2", "--backup-encrypt-to", key.Recipient().String())

	file := s.Path("plain.tar.gz")
	s.Admin("backup", file)
	labtest.Refused(t, s.TryAdmin("backup", file), "exists")
	s.Admin("backup", file, "--force")
	s.shows("The backup is whole", "backup", "--verify", file)
	s.Run("truncate", "--size", "-9", file)
	labtest.Refused(t, s.TryAdmin("backup", "--verify", file), "unusable")
	labtest.Refused(t, s.TryAdmin("backup", "-", "--encrypt-to", key.String()), "no age recipient")
	s.Run("sh", "-c", `"$0" backup - --dir "$1" | "$0" restore - --dir "$2"`, s.Saltgate, s.CADir, s.Path("copy"))
	if got, want := s.Run(s.Saltgate, "ca", "fingerprint", "--dir", s.Path("copy")), s.Admin("ca", "fingerprint"); got != want {
		t.Errorf("the copy has the root %s, and not %s", got, want)
	}

	s.Until("old backups have been deleted", func() error { return lab.Unless(strings.Count(s.Centre.Log(), "backup taken") > 3, "few were taken") })
	s.Centre.Stop()
	kept, err := os.ReadDir(scheduled)
	if err != nil || len(kept) != 3 || kept[0].Name() != "notes.txt" {
		t.Fatalf("the directory has %v: %v", kept, err)
	}
	newest := filepath.Join(scheduled, kept[2].Name())
	labtest.Refused(t, s.TryAdmin("backup", "--verify", newest), "is encrypted")
	s.shows("The backup is whole", "backup", "--verify", newest, "--identity", keyFile)
	s.shows(`"saltgate ca restore"`, "restore", "--help")
	s.shows(`"saltgate restore"`, "ca", "restore", "--help")
}

func TestRemovedHostsAreForgotten(t *testing.T) {
	s := &site{Lab: labtest.NewWithStandIns(t), t: t}
	s.StartCA("--cert-lifetime", "12s", "--grace", "1s")
	s.Populate(1, "stays", "leaves", "stolen", "deleted")
	stays, leaves, stolen, deleted := s.Minions[0], s.Minions[1], s.Minions[2], s.Minions[3]
	deleted.Shim.Kill()
	s.saltKey(s.Masters[0], "-d", deleted.ID)
	s.Run(s.Shim, "rekey", "--dir", stolen.ShimDir)
	s.Admin("ca", "revoke", stolen.ID)
	s.shows("Kept 1 whose certificates could still be used", "ca", "purge", "--revoked", stolen.ID)
	s.Admin("ca", "revoke", leaves.ID, "--hand-back")

	s.awaitStanding(leaves.ID, "absent")
	s.awaitStanding(deleted.ID, "absent")
	s.awaitStanding(stolen.ID, "revoked")
	s.shows("Forgot 1.", "ca", "purge", "--revoked", stolen.ID)
	if listed := s.Admin("minions", "--all"); strings.Contains(listed, leaves.ID) || strings.Contains(listed, stolen.ID) {
		t.Errorf("the list has\n%s", listed)
	}
	s.Centre.Kill()
	s.Centre.Start()
	s.Masters[0].AwaitPing(stays)
	s.awaitStanding(stolen.ID, "absent")
	if stolen.Status().Connected {
		t.Error("a forgotten host is let in")
	}
	s.newHost(leaves.ID).Join().Start().Await("connected", func(now minionshim.Status) bool { return now.Connected })
}

func TestAutoAcceptLetsOnlyADeletedHostBack(t *testing.T) {
	s := &site{Lab: labtest.New(t), t: t}
	s.StartCA()
	s.Proxy(s.URL, s.AddGateway("--plain-http"))
	master := s.NewMaster(labtest.Fleet).Configure("auto_accept: True\n").Start()
	hosts := s.AddMinions("web1", "web2")
	master.AwaitPing(hosts...)
	stranger := s.NewMinion(labtest.Fleet, "stranger", "id: stranger\n")
	stranger.TryJoin("--url", s.URL, "--root", s.Admin("ca", "fingerprint"))

	s.saltKey(master, "-d", "web1")
	s.shows("a master accepted it again", "ca", "audit", "web1")
	master.AwaitPing(hosts...)
	s.awaitList(master, stranger.ID, "minions_pre")
	s.awaitStanding(stranger.ID, "pending")
}

func TestASlipInAnIDIsNamed(t *testing.T) {
	s := &site{Lab: labtest.NewWithStandIns(t), t: t}
	s.StartCA()
	s.Proxy(s.URL, s.AddGateway("--plain-http"))
	for id, slip := range map[string]string{"web*": "pattern", "[": "pattern", "web1 ": "space", "a,b": "comma", "web\u200b1": "cannot be seen"} {
		labtest.Refused(t, s.TryAdmin("ca", "token", "--id", id), slip)
		labtest.Refused(t, s.TryAdmin("ca", "issue", "--id", id, "--out", s.Path("issued")), slip)
	}
	s.Run(s.newHost("db[1]").JoinCommand("--token", s.Token(), "--id", "db[1]")...)
	s.Token("--id", "db[1]", "--replace")
}
