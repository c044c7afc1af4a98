package masterfs

import (
	"encoding/json"

	"github.com/saltgate/saltgate/internal/base/statedir"
)

// ReadJSON is statedir.ReadJSON for a file on the master.
func ReadJSON[T any](path string) (v T, err error) {
	text, err := ReadFile(path)
	if err != nil {
		return v, err
	}
	return statedir.ParseJSON[T](path, text)
}

// WriteJSON is statedir.WriteJSON for a file on the master.
func WriteJSON[T any](path string, v T) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return WriteFile(path, text, 0o600)
}
