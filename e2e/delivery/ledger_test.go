package delivery

import (
	"fmt"
	"strings"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// job waits until the bridge has recorded jid.
func job(l *lab.Lab, jid string) admin.Job {
	l.Helper()
	var r lab.Result
	l.Until("job "+jid+" is recorded", func() error {
		r = l.TryAdmin("jobs", jid, "--json")
		return lab.Unless(r.Status == 0, "%s", r.Err)
	})
	return lab.Decode[admin.Job](l, r.Out)
}

// awaitVerdicts waits until `saltgate jobs` says, for example, "a returned 0, b waiting".
func awaitVerdicts(l *lab.Lab, jid, want string) {
	l.Helper()
	l.Until("job "+jid+" shows "+want, func() error {
		var all []string
		for _, v := range job(l, jid).Minions {
			text := v.ID + " " + string(v.Verdict)
			if v.Retcode != nil {
				text += fmt.Sprint(" ", *v.Retcode)
			}
			all = append(all, text)
		}
		return lab.Unless(strings.Join(all, ", ") == want, "it shows %q", all)
	})
}
