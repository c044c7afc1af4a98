package health

import (
	"errors"
	"io"
	"testing"
)

func TestWhatEachFailureTakesAway(t *testing.T) {
	m := NewMonitor()
	if m.IsUp() || m.WhileUp().Err() == nil {
		t.Fatal("it is up before any check")
	}
	for check := range checkCount {
		m.Set(check, nil)
	}
	for check, staysUp := range map[Check]bool{Fleet: false, Ping: false, Keys: false, Jobs: false, Data: true, Files: true, Cordoned: true} {
		up := m.WhileUp()
		m.Set(check, io.EOF)
		if state := m.State(); state.Up != staysUp || !errors.Is(state.Why, io.EOF) || (up.Err() == nil) != staysUp {
			t.Errorf("after check %d fails it is %+v, and its context has %v", check, state, up.Err())
		}
		m.Set(check, nil)
		if !m.IsReady() || m.WhileUp().Err() != nil {
			t.Errorf("it has not recovered from check %d", check)
		}
	}
	m.SetPhase(Draining)
	if !m.IsUp() || m.IsReady() {
		t.Errorf("while draining it is %+v", m.State())
	}
	m.SetPhase(Closing)
	if m.IsUp() {
		t.Error("it takes returns while closing")
	}
}
