//go:build linux

package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// site is an installation with a roster of simulated minions.
type site struct {
	*run
	lab    *lab.Lab
	master *lab.Master
	creds  []*identity.Credential
}

// inSite runs do in an installation whose master has not been started.
func (r *run) inSite(do func(*site), caFlags ...string) {
	r.Scene(func() {
		s := &site{run: r, lab: lab.New(r.Stage, r.programs)}
		s.lab.StartCA(caFlags...)
		s.master = s.lab.NewMaster(identity.DefaultFleet)
		do(s)
	})
}

func (s *site) startBridge() {
	m := s.master
	m.Bridge.Args = append(m.Bridge.Args, "--token", s.lab.Token("--role", "bridge", "--id", m.ID))
	if !s.isReleased {
		s.lab.Admin("ca", "fleet", m.Fleet, "--max-enrolments-per-second", "5000") // no row measures enrolment
	}
	m.Bridge.Start()
	s.awaitBridge()
}

func (s *site) awaitBridge() {
	s.master.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready && b.Warm })
}

func (s *site) admin() *enrol.Keeper {
	keeper, err := enrol.Service{Dir: ca.Dir{Path: s.lab.CADir}.AdminDir(), Role: identity.Admin, Log: slog.Default()}.Open(s.ctx)
	s.check(err)
	s.check(keeper.RenewIfDue(s.ctx))
	return keeper
}

// enrol returns the minions from first up to end.
func (s *site) enrol(first, end int) []*identity.Credential {
	keeper := s.admin()
	var done atomic.Int64
	stop := cli.Progress("enrol", end-first, func() int { return int(done.Load()) })
	issue := loadgen.IssuerAt(keeper.Client())
	if s.isReleased {
		issue = releasedIssuer(keeper.Client())
	}
	creds, err := loadgen.Enrol(s.ctx, issue, keeper.Current().Trust, identity.DefaultFleet, first, end, func() { done.Add(1) })
	stop()
	s.check(err)
	return creds
}

// grow enrols minions until there are n, and waits for the centre to digest that.
func (s *site) grow(n int) {
	if n == len(s.creds) {
		return
	}
	s.creds = append(s.creds, s.enrol(len(s.creds), n)...)
	s.until("the bridge has filed the keys", n, func() int {
		files, _ := os.ReadDir(filepath.Dir(s.master.KeyFile("any")))
		return len(files)
	})
	s.calm(0.25, s.centreCPU)
}

func (s *site) centreCPU() float64 { return s.cpu(s.lab.Centre.PID()) + s.cpu(s.master.Bridge.PID()) }

// keepLabsInMemory spares the CA its flush for each enrolment, which no row measures.
func (r *run) keepLabsInMemory() (undo func()) {
	before := os.Getenv("TMPDIR")
	if _, err := os.Stat("/dev/shm"); err == nil {
		r.check(os.Setenv("TMPDIR", "/dev/shm"))
	}
	return func() { r.check(os.Setenv("TMPDIR", before)) }
}
