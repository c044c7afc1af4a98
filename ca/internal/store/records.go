package store

import (
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/protocol/record"
)

type storedRecord struct {
	version uint64
	data    record.Kept
}

// recordTable holds the newest version of each key, by kind. So listing the few fleets or tokens does not pass over a
// million hosts.
type recordTable map[string]map[string]storedRecord

// kindOf returns the first two tokens of a key with their dots, or all of a shorter one.
func kindOf(key string) string {
	_, rest, _ := strings.Cut(key, ".")
	_, rest, _ = strings.Cut(rest, ".")
	return key[:len(key)-len(rest)]
}

func (t recordTable) get(key string) storedRecord { return t[kindOf(key)][key] }

func (t recordTable) put(key string, r storedRecord) {
	kind := kindOf(key)
	if t[kind] == nil {
		t[kind] = map[string]storedRecord{}
	}
	t[kind][key] = r
}

func (t recordTable) remove(key string) {
	kind := kindOf(key)
	delete(t[kind], key)
	if len(t[kind]) == 0 {
		delete(t, kind)
	}
}

// keys returns those with a prefix, sorted.
func (t recordTable) keys(prefix string) (keys []string) {
	for kind, records := range t {
		if !strings.HasPrefix(kind, prefix) && !strings.HasPrefix(prefix, kind) {
			continue
		}
		for key := range records {
			if strings.HasPrefix(key, prefix) {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}
