package salts

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTheUsersSaltWins(t *testing.T) {
	pin3008, pin3006 := Salt{"/pinned/8", "3008.4"}, Salt{"/pinned/6", "3006.29"}
	own := Salt{"/usr/bin", "3006.9"}
	named := Salt{t.TempDir(), "3007.1"}
	for _, program := range []string{"salt-master", "salt-minion"} {
		script := []byte("#!/bin/sh\necho 'salt-master 3007.1 (Chlorine)'\n")
		if err := os.WriteFile(filepath.Join(named.Dir, program), script, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		names     string
		own, want []Salt
	}{
		{"", nil, []Salt{pin3008}},
		{"", []Salt{own}, []Salt{own}},
		{"3006,3008", nil, []Salt{pin3006, pin3008}},
		{"3008,3006", []Salt{own}, []Salt{pin3008, own}},
		{named.Dir, []Salt{own}, []Salt{named}},
	} {
		got, err := choose(c.names, c.own, []Salt{pin3008, pin3006})
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%q with %v on PATH: got %v, %v, want %v", c.names, c.own, got, err, c.want)
		}
	}
}

func TestANamedSaltThatIsMissingIsAnError(t *testing.T) {
	for _, name := range []string{"3007", t.TempDir()} {
		_, err := choose("3008,"+name, nil, []Salt{{"/pinned/8", "3008.4"}})
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEachSaltHasItsSource(t *testing.T) {
	for _, s := range Need(t) {
		dir, err := s.Source()
		if err != nil {
			t.Fatal(err)
		}
		version, err := os.ReadFile(filepath.Join(dir, "_version.txt"))
		if strings.TrimSpace(string(version)) != s.Version {
			t.Errorf("%s holds %q, want %s: %v", dir, version, s.Version, err)
		}
	}
}
