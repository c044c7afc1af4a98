package page

import (
	"net/http"
	"strings"

	"github.com/saltgate/saltgate/internal/shared/admin"
)

type minion struct {
	*admin.Minion
	words string
}

func (m minion) state() string    { return m.State }
func (m minion) haystack() string { return m.words }

func (p *Page) allMinions() []minion {
	return p.minions.get(freshFor, func() []minion {
		all := p.source.Minions()
		rows := make([]minion, len(all))
		for i := range all {
			m := &all[i]
			rows[i] = minion{m, strings.ToLower(strings.Join([]string{m.ID, m.Fleet, m.Gateway, m.Address, m.Software, m.Salt, m.Note()}, " "))}
		}
		return rows
	})
}

func (p *Page) showMinions(w http.ResponseWriter, r *http.Request) {
	show(p, w, http.StatusOK, "minions", "Minions", search(p.allMinions(), r.URL.Query()))
}
