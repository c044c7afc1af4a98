package standin

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// logReturn notes a return in the file that return_log names, if any. Unlike an
// event, the line is there even if the master is killed the next moment.
func (m *master) logReturn(id, jid string) error {
	path := m.Options.Text("return_log")
	if path == "" {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, "%d %q %q\n", time.Now().UnixNano(), id, jid)
	return errors.Join(err, f.Close())
}
