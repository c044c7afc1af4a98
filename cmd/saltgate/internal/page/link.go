package page

import (
	"errors"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	// MaxLinkLife is the longest for which a link is good.
	MaxLinkLife = 30 * 24 * time.Hour

	ticketParameter            = "login"
	ticketLabel     seal.Label = "look at the status page"
)

// ticket is a person's leave for a browser to see what that person may. The key stays with the person.
type ticket struct {
	Name    identity.Name `msgpack:"n"`
	Expires time.Time     `msgpack:"e"`
}

// Link returns an address that opens the page at url with self's rights.
func Link(url string, self *identity.Credential, life time.Duration) (string, error) {
	body := pack.Encode(ticket{self.Name, time.Now().Add(life).Truncate(time.Second)})
	signature, err := seal.Sign(self.Key, ticketLabel, body)
	text := record.Token(string(body)) + "." + record.Token(string(signature))
	return strings.TrimSuffix(url, "/") + "/?" + ticketParameter + "=" + text, err
}

// openTicket asks the roster each time, so a link ends with its maker's revocation or change of key.
func openTicket(text string, keyOf func(identity.Name) seal.PublicKey) (ticket, error) {
	bodyText, signature, _ := strings.Cut(text, ".")
	body := []byte(record.Untoken(bodyText))
	t, err := pack.Decode[ticket](body)
	if err == nil {
		err = keyOf(t.Name).Verify(ticketLabel, body, []byte(record.Untoken(signature)))
	}
	switch left := time.Until(t.Expires); {
	case err != nil, !t.Name.Role.IsPerson():
		return ticket{}, errors.New("the link is cut short, or its maker is not on the roster")
	case left < 0, left > MaxLinkLife+identity.Backdate:
		return ticket{}, errors.New("the link has expired")
	}
	return t, nil
}
