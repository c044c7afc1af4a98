package members

import (
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/record"
)

func TestOnlyReplaceTakesASuspendedID(t *testing.T) {
	for _, replace := range []bool{false, true} {
		m := record.Member{Key: []byte("old"), State: record.Suspended}
		if err := (Admission{Key: []byte("new"), Granted: time.Now(), Replace: replace}).Apply(&m); (err == nil) != replace {
			t.Errorf("with replace = %t: %v", replace, err)
		}
	}
}
