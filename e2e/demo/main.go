// Command demo runs the whole chain on loopback, shows it at work, and cleans up.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/identity"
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
		fmt.Printf("Using real Salt %s.\n", programs.Salts[0].Version)
	} else {
		fmt.Println("WARNING: no Salt is installed, so the masters and minions are STAND-INS, and no state is applied.")
	}

	l := lab.New(s, programs)
	fmt.Println(
		"Starting the CA and NATS, two gateways behind a round-robin proxy that ends TLS,\ntwo masters that share nothing, and three minions.",
	)
	l.StartCA()
	l.SetPillar(identity.DefaultFleet, "greeting: hello\n")
	l.Populate(2, "web1", "web2", "db1")
	show(l)
	if programs.Real {
		deploy(l)
	}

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

// deploy renders pillar on one master, and applies a state from the other.
func deploy(l *lab.Lab) {
	first, second := l.Masters[0], l.Masters[1]
	l.SetPillar(identity.DefaultFleet, "greeting: hello from {{ grains.id }}\n")
	fmt.Printf("\n%s$ salt '*' pillar.items\n", first.ID)
	pillars := first.Command("*", "pillar.items")
	for _, m := range l.Minions {
		fmt.Printf("%s: %s\n", m.ID, pillars[m.ID])
	}

	state := fmt.Sprintf("%s/{{ grains.id }}:\n  file.managed: [contents_pillar: greeting, makedirs: True]\n", l.Path("motd"))
	l.Write(filepath.Join(l.Files(identity.DefaultFleet), "motd.sls"), state)
	fmt.Printf("\n%s$ salt '*' state.apply motd\n", second.ID)
	results := second.Command("*", "state.apply", "motd")
	for _, m := range l.Minions {
		text, _ := os.ReadFile(l.Path("motd", m.ID))
		if string(text) != "hello from "+m.ID+"\n" {
			l.Fatalf("the state did not write %s's file: %s", m.ID, results[m.ID])
		}
		fmt.Printf("%s: wrote %q\n", m.ID, text)
	}
}
