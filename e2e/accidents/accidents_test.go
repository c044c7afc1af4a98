//go:build linux

package accidents

import (
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// accident befalls a site, checks what follows, and leaves the site as it found it.
type accident struct {
	name   string
	befall func(*site)
	isLong bool
}

var (
	ofTheCentre = []accident{
		{"the centre is restored from an old backup", restoreFromAnOldBackup, false},
		{"no gateway or bridge knows more than the backup", restoreWithNoWitness, true},
		{"a wrong address is published", wrongAddresses, false},
		{"the centre's disk is full", fullCentre, false},
		{"a master's disk is full", fullMaster, false},
		{"a power cut empties the centre's files", powerCutAtTheCentre, false},
	}
	ofHosts = []accident{
		{"a host's disk is full", fullHost, false},
		{"a power cut empties a host's files", powerCutOnAHost, false},
		{"a host is rolled back to a snapshot", snapshot, false},
		{"a host is cloned", clone, false},
		{"a host's key is deleted, and it is rebuilt", rebuiltHost, false},
		{"a host's key is deleted while it reboots", deletedHostComesBack, false},
		{"a state cleans minion.d", cleanedDropIn, false},
		{"a minion restarts with no drop-in", restartedWithNoDropIn, true},
		{"a host has joined on ws", joinedOn("ws"), true},
		{"a host has joined on tcp", joinedOn("tcp"), true},
		{"clocks are wrong", wrongClocks, true},
	}
)

func TestAccidentsOfTheCentre(t *testing.T) { meetEach(t, ofTheCentre) }

func TestAccidentsOfHosts(t *testing.T) { meetEach(t, ofHosts) }

func meetEach(t *testing.T, accidents []accident) {
	s := newSite(t, labtest.New(t))
	for _, a := range accidents {
		if !a.isLong || labtest.Long {
			s.meet(a)
		}
	}
}

func (s *site) meet(a accident) {
	if s.t.Failed() { // the site may be in any state
		return
	}
	labtest.Step(s.t, s.Lab, a.name, func() {
		a.befall(s)
		s.awaitAll()
	})
}
