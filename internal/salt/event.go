package salt

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/base/pack"
)

// maxEvent is the largest event that is kept. Salt itself trims them to 1 MiB by default.
const maxEvent = 16 << 20

// Event is one message of a master's event bus.
type Event struct {
	Tag  string `msgpack:"tag"`
	Data Value  `msgpack:"data"`
}

// Frame packs the event as it comes from the master's event publisher.
func (e Event) Frame() []byte {
	return Map{{"head", Map{}.Pack()}, {"body", pack.Encode([]byte(e.Tag + "\n\n" + string(e.Data)))}}.Pack()
}

// ReadEvent returns the next event of a master's event socket. One that is too
// large to keep comes back empty.
func ReadEvent(r *bufio.Reader) (Event, error) {
	first, err := r.Peek(1)
	if err != nil {
		return Event{}, err
	}
	if first[0] < 0x80 { // some releases put a length first, and none starts like a map
		if _, err := r.Discard(4); err != nil {
			return Event{}, err
		}
	}
	dec := msgpack.NewDecoder(r)
	n, err := dec.DecodeMapLen()
	if err != nil {
		return Event{}, err
	}
	var event Event
	for range n {
		key, err := readText(dec, r)
		if err != nil {
			return Event{}, err
		}
		if string(key) != "body" {
			if n, err := dec.DecodeMapLen(); err != nil || n > 0 {
				return Event{}, errors.Join(errors.New("event frame has an unknown head"), err)
			}
			continue
		}
		body, err := readText(dec, r)
		if err != nil {
			return Event{}, err
		}
		tag, data, _ := bytes.Cut(body, []byte("\n\n"))
		event = Event{string(tag), data}
	}
	return event, nil
}

func readText(dec *msgpack.Decoder, r *bufio.Reader) ([]byte, error) {
	n, err := dec.DecodeBytesLen()
	if err != nil || n <= 0 {
		return nil, err
	}
	if n > maxEvent {
		_, err := r.Discard(n)
		return nil, err
	}
	b := make([]byte, n)
	_, err = io.ReadFull(r, b)
	return b, err
}
