package salt

import (
	"strings"
	"time"
)

// JID returns the id that Salt gives a job of that moment.
func JID(t time.Time) string {
	return strings.Replace(t.UTC().Format("20060102150405.000000"), ".", "", 1)
}
