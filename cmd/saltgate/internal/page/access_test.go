package page

import (
	"fmt"
	"strings"
	"testing"
)

const password = "correct horse battery"

func TestBeyondLoopbackItNeedsTLS(t *testing.T) {
	for access, want := range map[Access]string{
		{Listen: "127.0.0.1:1"}:                             "<nil>",
		{Listen: "[::1]:1"}:                                 "<nil>",
		{Listen: ":1"}:                                      "in clear",
		{Listen: "10.0.0.5:1", PlainHTTP: true}:             "<nil>",
		{Listen: ":1", Password: "short"}:                   "fewer than 12",
		{Listen: ":1", Password: password}:                  "in clear",
		{Listen: ":1", Password: password, Cert: "absent"}:  "certificate",
		{Listen: ":1", Password: password, PlainHTTP: true}: "<nil>",
	} {
		if got := fmt.Sprint(access.Check()); !strings.Contains(got, want) {
			t.Errorf("%+v gave %s, want %q", access, got, want)
		}
	}
}
