package api

import (
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// The calls a second that those of one role in one fleet may make together.
const (
	callsOfPeople = 20
	callsOfHosts  = 200
	callBurst     = 10 * time.Second
)

type tooFast struct{ error }

func (t tooFast) Unwrap() error { return t.error }

// TooFast marks an answer to a caller who should try again in a moment.
func TooFast(err error) error { return tooFast{err} }

var errTooFast = TooFast(fault.New("try again in a moment", "the fleet is making too many calls"))

// checkPace keeps one fleet from using up the CA. It goes by the certificate, so that it comes before any work.
func (s *Server) checkPace(c *Call) error {
	name := c.named
	if !name.Role.InFleet() { // nor is a stranger
		return nil
	}
	group, perSecond := string(name.Role), callsOfHosts
	if name.Role.IsPerson() {
		perSecond = callsOfPeople
	}
	// One who has been cut off must not use up the share of those who are left.
	if s.store.Roster.Member(name).Admit(name, c.Key()) != nil {
		group += " outside"
	}
	if isAllowed := s.pace.Of(name.Fleet+" "+group, perSecond, callBurst).Allow(); !isAllowed {
		return errTooFast
	}
	return nil
}
