package facts

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
)

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir, "web1", time.Now, tally.New(slog.Default()))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func request(cmd string, more ...salt.Field) salt.Map {
	return append(salt.Map{{Key: "cmd", Value: salt.Str(cmd)}}, more...)
}

func field(key, name, value string) salt.Field {
	return salt.Field{Key: key, Value: salt.Map{{Key: name, Value: salt.Str(value)}}.Pack()}
}

func TestTheMineChangesAsOnAMasterAndOutlastsARestart(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		load salt.Map
		want string
		err  error
	}{
		{request("_mine", field("data", "a", "1")), "a=1", nil},
		{request("_mine", field("data", "b", "2")), "a=1 b=2", nil},
		{request("_mine", field("data", "b", strings.Repeat("x", message.MaxFacts))), "a=1 b=2", ErrTooLarge},
		{request("_mine_delete", salt.Field{Key: "fun", Value: salt.Str("a")}), "b=2", nil},
		{request("_mine", field("data", "c", "3"), salt.Field{Key: "clear", Value: salt.Bool(true)}), "c=3", nil},
		{request("_mine_flush"), "", nil},
	} {
		err := open(t, dir).ChangeMine("web1", step.load, "")
		var pairs []string
		for name, value := range open(t, dir).get(Key{"web1", message.Mine}).Load.Get("data").Pairs() {
			pairs = append(pairs, name.Text()+"="+value.Text())
		}
		if got := strings.Join(pairs, " "); got != step.want || !errors.Is(err, step.err) {
			t.Errorf("the mine is %.80q after %v, want %q after %v", got, err, step.want, step.err)
		}
	}
}

func TestOnlyALastingChangeOfGrainsIsSent(t *testing.T) {
	s := open(t, t.TempDir())
	var last uint64
	for _, step := range []struct {
		os, pid string
		isNews  bool
	}{{"Debian", "1", true}, {"Debian", "2", false}, {"Rocky", "2", true}} {
		grains := salt.Map{{Key: "os", Value: salt.Str(step.os)}, {Key: "pid", Value: salt.Str(step.pid)}}
		s.ChangeGrains("web1", request("_pillar", salt.Field{Key: "grains", Value: grains.Pack()}))
		serial := s.get(Key{"web1", message.Grains}).Serial
		if serial > last != step.isNews {
			t.Errorf("%+v: the serial went from %d to %d", step, last, serial)
		}
		last = serial
	}
}
