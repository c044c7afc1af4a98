//go:build linux

package health

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// promised is held only at full length, as a busy machine could miss it.
const promised = time.Minute

// breakage is one fault. Its inject returns what takes the cause away.
type breakage struct {
	name string
	answer
	inject func(*site) (mend func())
	marks
}

type marks int

const (
	quick       marks = 1 << iota // `make test` has it too
	doctorFails                   // although a job would run elsewhere
)

func down(cause fault.Cause) answer     { return answer{health.Down, cause} }
func degraded(cause fault.Cause) answer { return answer{health.Degraded, cause} }
func unknown(cause fault.Cause) answer  { return answer{health.Unknown, cause} }

var onHosts = []breakage{
	{"one shim is stopped", degraded(fault.ShimStopped), func(s *site) func() { return stop(s.web1.Shim) }, quick},
	{"one shim is frozen", degraded(fault.Disconnected), func(s *site) func() { return freeze(s.web1.Shim) }, 0},
	{"each salt-minion is stopped", down(fault.MinionStopped), func(s *site) func() { return stop(s.web1.Daemon, s.web2.Daemon) }, quick},
	{"each salt-minion is frozen", down(fault.MinionStopped), func(s *site) func() { return freeze(s.web1.Daemon, s.web2.Daemon) }, quick},
	{"a minion's disk is full", degraded(fault.DiskFull), func(s *site) func() { return s.fill(s.web1.ShimDir) }, 0},
	{"a minion is cloned", degraded(fault.Cloned), (*site).clone, quick},
	{"the fleet is at a quota", degraded(fault.OverQuota), (*site).overfill, 0},
}

var onTheWay = []breakage{
	{"the balancer is stopped", down(fault.Refused), func(s *site) func() { return stop(s.balancer.Process) }, quick},
	{"the balancer is frozen", down(fault.Stalled), func(s *site) func() { return freeze(s.balancer.Process) }, 0},
	{"shims are cut from the balancer", down(fault.Timeout), func(s *site) func() { return s.cut(s.URL) }, 0},
	{"the balancer is cut from the gateways", down(fault.NoGateway), func(s *site) func() { return s.cut(s.Gateways[0].Addr, s.Gateways[1].Addr) }, 0},
	{"one gateway is stopped", degraded(fault.GatewayDown), func(s *site) func() { return stop(s.Gateways[0].Process) }, quick},
	{"each gateway is frozen", down(fault.NoGateway), func(s *site) func() { return freeze(s.Gateways[0].Process, s.Gateways[1].Process) }, 0},
	{"gateways are cut from NATS", down(fault.NoGateway), func(s *site) func() { return s.cut(s.gatewaysNATS) }, 0},
}

var atMasters = []breakage{
	{"one bridge is stopped", degraded(fault.BridgeDown), func(s *site) func() { return stop(s.a.Bridge) }, quick},
	{"each bridge is frozen", down(fault.NoBridge), func(s *site) func() { return freeze(s.a.Bridge, s.b.Bridge) }, 0},
	{"bridges are cut from NATS", down(fault.NoBridge), func(s *site) func() { return s.cut(s.bridgesNATS) }, 0},
	{"one master is stopped", degraded(fault.MasterDown), func(s *site) func() { return stop(s.a.Daemon) }, doctorFails},
	{"each master is frozen", down(fault.MasterDown), func(s *site) func() { return freeze(s.a.Daemon, s.b.Daemon) }, 0},
	{"bridges are cut from their masters", down(fault.MasterDown), func(s *site) func() { return s.cut(fmt.Sprint(s.a.Port), fmt.Sprint(s.b.Port)) }, 0},
	{"a master's disk is full", degraded(fault.DiskFull), func(s *site) func() { return s.fill(cacheOf(s.a)) }, quick | doctorFails},
	{"the masters' files differ", degraded(fault.FilesDiffer), (*site).changeAFile, doctorFails},
}

var atTheCentre = []breakage{
	{"the CA and its NATS are stopped", unknown(fault.CADown), func(s *site) func() { return stop(s.Centre) }, quick},
	{"the CA and its NATS are frozen", unknown(fault.CADown), func(s *site) func() { return freeze(s.Centre) }, 0},
	{"the centre's disk is full", down(fault.DiskFull), func(s *site) func() { return s.fill(s.CADir) }, 0},
}

var inACluster = []breakage{
	{"one NATS node is stopped", degraded(fault.NATSNodeDown), func(s *site) func() { return stop(s.nodes[2].Process) }, 0},
	{"each NATS node is frozen", unknown(fault.NATSDown), func(s *site) func() { return freeze(s.nodes[0].Process, s.nodes[1].Process, s.nodes[2].Process) }, 0},
}

func TestAllFourNameEachFaultAndItsEnd(t *testing.T) {
	groups := map[string][]breakage{"hosts": onHosts, "way": onTheWay, "masters": atMasters, "centre": atTheCentre, "cluster": inACluster}
	if !labtest.Long {
		isSlow := func(b breakage) bool { return b.marks&quick == 0 }
		groups = map[string][]breakage{
			"hosts":  slices.DeleteFunc(slices.Clone(onHosts), isSlow),
			"centre": slices.DeleteFunc(slices.Concat(onTheWay, atMasters, atTheCentre), isSlow),
		}
	}
	for name, breakages := range groups {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, labtest.New(t), name == "cluster")
			s.awaitAll(well, false)
			for _, b := range breakages {
				labtest.Step(t, s.Lab, b.name, func() { s.try(b) })
			}
		})
	}
}

func (s *site) try(b breakage) {
	mend := sync.OnceFunc(b.inject(s))
	defer mend()
	named := s.awaitAll(b.answer, b.state != health.Degraded || b.marks&doctorFails != 0)
	mend()
	recovered := s.awaitAll(well, false)
	s.Logf("named after %.0f s, and well after %.0f s", named.Seconds(), recovered.Seconds())
	if labtest.Long && named > promised {
		s.Errorf("that is more than %s", promised)
	}
}

// awaitAll waits until all four give the answer at once. It returns the time up to the start of that status and doctor.
func (s *site) awaitAll(want answer, doctorMustFail bool) time.Duration {
	s.Helper()
	began := time.Now()
	var took time.Duration
	s.Until(fmt.Sprint("all four say ", want), func() error {
		if err := cmp.Or(s.pageSays(want), s.alertsSay(want)); err != nil {
			return err
		}
		took = time.Since(began)
		var errs [2]error
		var asking sync.WaitGroup
		asking.Go(func() { errs[0] = s.statusSays(want) })
		asking.Go(func() { errs[1] = s.doctorSays(want, doctorMustFail) })
		asking.Wait()
		return cmp.Or(errs[0], errs[1], s.pageSays(want), s.alertsSay(want))
	})
	return took
}

func stop(processes ...*lab.Process) (mend func()) {
	for _, p := range processes {
		p.Stop()
	}
	return func() {
		for _, p := range processes {
			p.Start()
		}
	}
}

func freeze(processes ...*lab.Process) (mend func()) {
	signal := func(sig syscall.Signal) {
		for _, p := range processes {
			p.Signal(sig)
		}
	}
	signal(syscall.SIGSTOP)
	return func() { signal(syscall.SIGCONT) }
}

// fill keeps the disk full, also when a program gives its reserve up.
func (s *site) fill(dir string) (mend func()) {
	filler := s.Fill(dir)
	hog := s.Daemon("hog", "sh", "-c", `while :; do cat /dev/zero >>"$0" 2>/dev/null; sleep 0.2; done`, filler).Start()
	return func() {
		hog.Kill()
		s.Check(os.Remove(filler))
	}
}

func (s *site) clone() (mend func()) {
	copied := s.NewMinion(labtest.Fleet, s.web2.ID, "")
	s.Check(os.CopyFS(copied.ShimDir, os.DirFS(s.web2.ShimDir)))
	s.Run(copied.JoinCommand()...)
	copied.Start()
	return func() {
		copied.Shim.Stop()
		copied.Daemon.Kill()
	}
}

// overfill has a third host try to connect, which has no room.
func (s *site) overfill() (mend func()) {
	s.Admin("ca", "fleet", labtest.Fleet, "--max-connections", "2")
	third := s.NewMinion(labtest.Fleet, "web3", "").Join()
	third.Shim.Start()
	return func() {
		third.Shim.Stop()
		s.Admin("ca", "revoke", third.ID)
		s.Admin("ca", "fleet", labtest.Fleet, "--max-connections", "100")
	}
}

func (s *site) changeAFile() (mend func()) {
	own := filepath.Join(s.a.Files(), "top.sls")
	s.Write(own, "prod: {}\n")
	return func() { s.Check(os.Remove(own)) }
}
