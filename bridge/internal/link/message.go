package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/history"
)

const version = 1

// ErrVersion means that the modules and the bridge are of releases that do not fit.
var ErrVersion = errors.New("run `saltgate master setup` of the bridge's release, and restart salt-master")

// Request is a module's. Which fields it has depends on Op.
type Request struct {
	Version int                `msgpack:"version"`
	Op      string             `msgpack:"op"`
	Kind    string             `msgpack:"kind"`
	JID     string             `msgpack:"jid"`
	Records []history.Record   `msgpack:"records"`
	Name    string             `msgpack:"name"`
	Data    msgpack.RawMessage `msgpack:"data"`
	Keep    int64              `msgpack:"keep"` // seconds
	Seen    *uint64            `msgpack:"seen"`
	Period  float64            `msgpack:"period"` // seconds
}

// KeepFor returns Keep, within what NATS takes.
func (r Request) KeepFor() time.Duration {
	const aCentury = 100 * 365 * 24 * 3600
	return time.Duration(min(max(r.Keep, 0), aCentury)) * time.Second
}

// Answer is one part of what the bridge answers. The last has no More.
type Answer struct {
	More    bool               `msgpack:"more,omitempty"`
	Error   string             `msgpack:"error,omitempty"`
	Records []history.Record   `msgpack:"records,omitempty"`
	Data    msgpack.RawMessage `msgpack:"data,omitempty"`
	Granted bool               `msgpack:"granted,omitempty"`
	Seen    uint64             `msgpack:"seen,omitempty"`
}

// Frame packs a message behind its length.
func Frame[T Request | Answer](v T) []byte {
	body := pack.Encode(v)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

// ReadRequest reads one frame.
func ReadRequest(from io.Reader) (Request, error) {
	var size uint32
	if err := binary.Read(from, binary.BigEndian, &size); err != nil {
		return Request{}, fmt.Errorf("a request starts with its length, in four bytes: %w", err)
	}
	if size > message.MaxSize {
		return Request{}, fmt.Errorf("a request of %d bytes is above the limit of %d MiB", size, message.MaxSize>>20)
	}
	body, err := io.ReadAll(io.LimitReader(from, int64(size)))
	if err != nil || len(body) < int(size) {
		return Request{}, errors.Join(fmt.Errorf("the request ends after %d of %d bytes", len(body), size), err)
	}
	r, err := pack.Decode[Request](body)
	if err != nil {
		return Request{}, fmt.Errorf("the request is malformed: %w", err)
	}
	if r.Version != version {
		return Request{}, fmt.Errorf("the request is of version %d, and not %d; %w", r.Version, version, ErrVersion)
	}
	return r, nil
}
