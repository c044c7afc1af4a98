// Command demo runs the whole chain on loopback, shows it at work, and cleans up.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/saltgate/saltgate/internal/lab"
	"github.com/saltgate/saltgate/minionshim"
)

func main() { lab.Play(play) }

func play(ctx context.Context, s *lab.Stage) {
	fmt.Println("Building Saltgate.")
	bin, err := os.MkdirTemp("", "saltgate-demo")
	if err != nil {
		s.Fatalf("%v", err)
	}
	s.Cleanup(func() { _ = os.RemoveAll(bin) })
	programs, err := lab.Build(ctx, bin)
	if err != nil {
		s.Fatalf("%v", err)
	}
	programs, err = programs.WithRealSalt()
	if err != nil {
		s.Fatalf("%v", err)
	}
	if programs.Real {
		fmt.Println("Using the real Salt on PATH.")
	} else {
		fmt.Println("Salt is not on PATH, so the masters and minions are STAND-INS that speak Salt's wire format.")
	}

	l := lab.New(s, programs)
	fmt.Println("Starting the CA and NATS, two gateways behind a round-robin proxy that ends TLS,\ntwo masters that share nothing, and three minions.")
	l.StartCA()
	l.Populate(2, "web1", "web2", "db1")
	show(l)

	victim := l.Minions[0].Status().Gateway
	fmt.Printf("\nKilling gateway %s with SIGKILL.\n", victim)
	l.Gateways[slices.IndexFunc(l.Gateways, func(g *lab.Gateway) bool { return g.ID == victim })].Kill()
	for _, m := range l.Minions {
		m.Await("on the other gateway", func(s minionshim.Status) bool { return s.Connected && s.Gateway != victim })
	}
	show(l)
	fmt.Println("\nEvery minion answered both masters, before and after. Cleaning up.")
}

func show(l *lab.Lab) {
	fmt.Printf("\n$ saltgate minions\n%s\n", l.Admin("minions"))
	for _, master := range l.Masters {
		fmt.Printf("\n%s (%s)$ salt '*' test.ping\n", master.ID, master.Salt.Version)
		returns := master.Command("*", "test.ping")
		for _, m := range l.Minions {
			if returns[m.ID] != "true" {
				l.Fatalf("%s did not answer %s", m.ID, master.ID)
			}
			fmt.Printf("%s: %s\n", m.ID, returns[m.ID])
		}
	}
}
