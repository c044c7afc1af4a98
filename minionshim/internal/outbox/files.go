package outbox

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/salt"
)

const entryFormat = 1

var errDamaged = errors.New("is damaged")

// State is where an entry stands. It is the extension of its file, except that a waiting entry has none.
type State string

// The states.
const (
	Waiting   State = "waiting"
	SetAside  State = "set-aside"
	Resending State = "resending" // the operator has asked for it, and the shim has yet to notice
	Damaged   State = "damaged"
)

// file is one entry on disk. Numbers give the order in which the minion sent them.
type file struct {
	number uint64
	state  State
}

// directory holds a file for each entry.
type directory string

func (d directory) path(f file) string {
	name := fmt.Sprintf("%020d", f.number)
	if f.state != Waiting {
		name += "." + string(f.state)
	}
	return filepath.Join(string(d), name)
}

// list returns the files in order.
func (d directory) list() ([]file, error) {
	found, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var files []file
	for _, entry := range found {
		digits, extension, _ := strings.Cut(entry.Name(), ".")
		number, err := strconv.ParseUint(digits, 10, 64)
		if err != nil {
			continue
		}
		switch state := State(extension); state {
		case "":
			files = append(files, file{number, Waiting})
		case SetAside, Resending, Damaged:
			files = append(files, file{number, state})
		}
	}
	return files, err
}

func (d directory) read(f file) (Entry, error) {
	data, err := os.ReadFile(d.path(f))
	if err != nil {
		return Entry{}, err
	}
	e, err := decodeEntry(data)
	if err != nil {
		return e, fault.New("check the disk", "%s %w: %w", d.path(f), errDamaged, err)
	}
	if e.Format > entryFormat {
		return e, fault.New("run the release that wrote it, or a later one", "%s has a later format", d.path(f))
	}
	return e, nil
}

// decodeEntry does not copy the load, which may be large.
func decodeEntry(data []byte) (Entry, error) {
	fields, err := salt.ParseMap(data)
	if err != nil {
		return Entry{}, err
	}
	e, err := pack.Decode[Entry](fields.Without("load").Pack())
	e.Load, _ = fields.Get("load").Bytes() // a bridge refuses an empty one
	return e, err
}

func (d directory) write(f file, e Entry) error {
	e.Format = entryFormat
	err := statedir.WriteFrom(d.path(f), 0o600, func(file io.Writer) error {
		buffered := bufio.NewWriter(file)
		return errors.Join(msgpack.NewEncoder(buffered).Encode(e), buffered.Flush())
	})
	return fault.WithHint(err, "make room on the disk; what is stored is safe")
}

func (d directory) move(f file, to State) error {
	return statedir.Rename(d.path(f), d.path(file{f.number, to}))
}
