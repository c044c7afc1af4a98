package store

import (
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/shrink"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

type storedRecord struct {
	version uint64
	data    record.Kept
}

func cloneRecord(key string, r storedRecord) (string, storedRecord) {
	return strings.Clone(key), storedRecord{r.version, r.data.Clone()}
}

// recordTable holds the newest version of each key, by kind. So listing the few fleets or tokens does not pass over a
// million hosts.
type recordTable map[string]*shrink.Map[string, storedRecord]

// kindOf returns the first two tokens of a key with their dots, or all of a shorter one.
func kindOf(key string) string {
	_, rest, _ := strings.Cut(key, ".")
	_, rest, _ = strings.Cut(rest, ".")
	return key[:len(key)-len(rest)]
}

func (t recordTable) get(key string) storedRecord {
	records := t[kindOf(key)]
	if records == nil {
		return storedRecord{}
	}
	return records.Get(key)
}

func (t recordTable) put(key string, r storedRecord) {
	kind := kindOf(key)
	if t[kind] == nil {
		t[kind] = &shrink.Map[string, storedRecord]{}
	}
	t[kind].Put(key, r)
}

// remove takes a key that the table has.
func (t recordTable) remove(key string) {
	kind := kindOf(key)
	t[kind].Delete(key, cloneRecord)
	if t[kind].Len() == 0 {
		delete(t, kind)
	}
}

// keys returns those with a prefix, sorted.
func (t recordTable) keys(prefix string) (keys []string) {
	for kind, records := range t {
		if !strings.HasPrefix(kind, prefix) && !strings.HasPrefix(prefix, kind) {
			continue
		}
		for key := range records.Keys() {
			if strings.HasPrefix(key, prefix) {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}
