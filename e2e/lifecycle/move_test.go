package lifecycle

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

func TestUpMovesToAClusterWithTwoReplicas(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	master := startUp(l)
	web := l.AddMinions("web1")[0]
	settleUp(l)
	master.Ping(web)
	backup, old := l.Path("backup.tar.gz"), l.CADir
	l.Admin("backup", backup)
	stop(t, l.Centre)

	whole := read(l, backup)
	l.Write(l.Path("short"), whole[:len(whole)-5])
	labtest.Refused(t, l.Try(l.Saltgate, "restore", l.Path("short"), "--dir", l.Path("ca1")), "the backup is unusable")
	labtest.Refused(t, l.TryAdmin("restore", backup), "is not empty")

	addrs := []string{l.Addr(), l.Addr()}
	l.CADir = l.Path("ca1")
	l.Admin("restore", backup)
	l.Run(l.Saltgate, "restore", backup, "--dir", l.Path("ca2"))
	nodes := l.StartCluster()
	var replicas []*lab.Process
	for i, addr := range addrs {
		name := fmt.Sprint("ca", i+1)
		replicas = append(replicas, l.Daemon(name, l.Saltgate, "ca", "serve", "--dir", l.Path(name), "--ca-listen", addr,
			"--ca-advertise", strings.Join(addrs, ","), "--nats-url", lab.URLs(nodes, i)).Start())
	}
	for _, p := range replicas {
		p.Says(caSays)
	}

	// The master keeps its bridge's directory, which is told the new addresses.
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	l.Check(os.Rename(old+"/bridge", master.BridgeDir))
	master.ID = credential(l, master.BridgeDir).Name.ID
	master.Bridge.Args = append(master.Bridge.Args, "--ca-addr", strings.Join(addrs, ","), "--nats-url", lab.URLs(nodes, 2))
	master.Bridge.Start()
	l.Settle()
	master.Ping(web)
	if got := actions(l, web.ID); got != "" {
		t.Errorf("the move took %q for the minion", got)
	}

	for round := range 3 {
		raceForOneUse(t, l, round, addrs)
	}

	// Either replica serves alone, and jobs need neither.
	replicas[0].Kill()
	db := l.AddMinions("db1")[0]
	l.Settle()
	replicas[1].Kill()
	labtest.Refused(t, l.TryAdmin("ca", "token"), "reach the CA")
	for _, p := range []*lab.Process{web.Shim, l.Gateways[0].Process, master.Bridge} {
		master.Ping(web, db)
		stop(t, p)
		p.Start()
		l.Settle()
	}
	master.Ping(web, db)
	restart(l, replicas[0], caSays)
	awaitStates(l, "db1=active web1=active")
}

func raceForOneUse(t *testing.T, l *lab.Lab, round int, replicas []string) {
	token, before := l.Token("--role", "admin"), len(roster(l, "--role", "admin"))
	results := make([]lab.Result, 4)
	var racers sync.WaitGroup
	for i := range results {
		id := fmt.Sprintf("racer-%d-%d", round, i)
		racers.Go(func() {
			results[i] = l.Try(l.Saltgate, "login", "--dir", l.Path(id), "--id", id, "--token", token, "--ca-addr", replicas[i%2])
		})
	}
	racers.Wait()
	losers := slices.DeleteFunc(slices.Clone(results), func(r lab.Result) bool { return r.Status == 0 })
	if len(losers) != len(results)-1 {
		t.Fatalf("want one winner, got %+v", results)
	}
	for _, r := range losers {
		labtest.Refused(t, r, "spent")
	}
	for _, addr := range replicas {
		l.Until("both replicas list the winner", func() error {
			got := roster(l, "--role", "admin", "--ca-addr", addr)
			return lab.Unless(len(got) == before+1, "%+v", got)
		})
	}
}

func TestShimsFollowANewURL(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.StartCA()
	old, next := l.AddGateway(), l.AddGateway()
	l.Admin("ca", "fleet", labtest.Fleet, "--url", old.URL())
	master, web := l.AddMaster(), l.AddMinions("web1")[0]
	l.Settle()
	labtest.Refused(t, l.TryAdmin("ca", "fleet", labtest.Fleet, "--url", next.Addr), "is not a gateway URL")
	labtest.Refused(t, l.TryAdmin("ca", "fleet", "defualt", "--rotate"), "there is no fleet")

	contains(t, l.Admin("ca", "fleet", labtest.Fleet, "--url", next.URL()), next.URL())
	l.Until("the shim has stored the new URL", func() error {
		return lab.Unless(strings.Contains(read(l, web.ShimDir, "manifest"), next.URL()), "it has not")
	})
	old.Kill()
	moved := func(s minionshim.Status) bool { return s.Connected && s.URL == next.URL() }
	web.Await("at the new URL", moved)
	master.Ping(web)
	stop(t, web.Shim)
	web.Shim.Start()
	web.Await("at the new URL after a restart", moved)
}
