package page

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"sync"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	cookieName = "saltgate_page"
	// maxGuessers bounds the addresses that have a limit of their own. The others share one.
	maxGuessers = 10_000
)

// Guard shows each browser what its login may see. Its exported fields are set before its first use.
type Guard struct {
	Access
	KeyOf  func(identity.Name) seal.PublicKey
	Live   func() bool // the roster has been read
	PageOf func(reader identity.Name) http.Handler
	Tally  *tally.Tally

	mu       sync.Mutex
	guessers map[netip.Prefix]*rate.Limiter
}

func (g *Guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")
	if r.URL.Query().Has(ticketParameter) {
		g.logIn(w, r)
		return
	}
	why := errors.New("this page needs a login")
	if cookie, err := r.Cookie(cookieName); err == nil {
		var t ticket
		t, why = openTicket(cookie.Value, g.KeyOf)
		if why == nil {
			g.PageOf(t.Name).ServeHTTP(w, r)
			return
		}
		if !g.Live() {
			askToWait(w)
			return
		}
	}
	if _, _, hasPassword := r.BasicAuth(); hasPassword && g.Password != "" {
		g.servePassword(w, r)
		return
	}
	g.refuse(w, why)
}

// logIn moves a link's ticket into a cookie, and so out of the address bar.
func (g *Guard) logIn(w http.ResponseWriter, r *http.Request) {
	text := r.URL.Query().Get(ticketParameter)
	t, err := openTicket(text, g.KeyOf)
	if err != nil && !g.Live() {
		askToWait(w)
		return
	}
	if err != nil {
		g.Tally.Note("login to the page refused", err, "from", r.RemoteAddr)
		g.refuse(w, err)
		return
	}
	http.SetCookie(w, &http.Cookie{ //nolint:gosec // it is without TLS only on loopback
		Name: cookieName, Value: text, Expires: t.Expires, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: g.Cert != "" || g.PlainHTTP,
	})
	w.Header().Set("Location", "./") // a proxy may have a prefix
	w.WriteHeader(http.StatusSeeOther)
}

// askToWait is for a login that cannot be checked yet.
func askToWait(w http.ResponseWriter) {
	w.Header().Set("Refresh", "3")
	http.Error(w, "the page cannot read the roster from NATS, and tries again in a moment; `saltgate doctor` says why", http.StatusServiceUnavailable)
}

func (g *Guard) refuse(w http.ResponseWriter, why error) {
	if g.Password != "" {
		w.Header().Set("WWW-Authenticate", `Basic realm="Saltgate", charset="UTF-8"`)
	}
	http.Error(w, fmt.Sprintf("%s: run `saltgate page link`, and open what it prints", why), http.StatusUnauthorized)
}

func (g *Guard) servePassword(w http.ResponseWriter, r *http.Request) {
	digest := func(user, password string) []byte { return new(sha256.Sum256([]byte(user + ":" + password)))[:] }
	user, password, _ := r.BasicAuth()
	guesses := g.guessesOf(r.RemoteAddr)
	switch {
	case guesses.Tokens() < 1: // a right guess must not show either
		http.Error(w, "too many logins from this address have failed; wait, or use `saltgate page link`", http.StatusTooManyRequests)
	case subtle.ConstantTimeCompare(digest(user, password), digest(g.User, g.Password)) == 1:
		g.PageOf(identity.NewName(identity.Admin, "", g.User)).ServeHTTP(w, r)
	default:
		guesses.Reserve()
		why := errors.New("the name or the password is wrong")
		g.Tally.Note("login to the page refused", why, "from", r.RemoteAddr)
		g.refuse(w, why)
	}
}

// guessesOf returns the limit of one address, so that somebody who keeps guessing keeps nobody else out.
func (g *Guard) guessesOf(remote string) *rate.Limiter {
	from, _ := netip.ParseAddrPort(remote) // the server has written it
	address := from.Addr().Unmap().WithZone("")
	network, _ := address.Prefix(min(address.BitLen(), 64)) // one IPv6 host has that many
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.guessers == nil {
		g.guessers = map[netip.Prefix]*rate.Limiter{}
	}
	if g.guessers[network] == nil && len(g.guessers) >= maxGuessers {
		maps.DeleteFunc(g.guessers, func(_ netip.Prefix, l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) })
	}
	if g.guessers[network] == nil && len(g.guessers) >= maxGuessers {
		network = netip.Prefix{}
	}
	if g.guessers[network] == nil {
		g.guessers[network] = rate.NewLimiter(2, 20)
	}
	return g.guessers[network]
}
