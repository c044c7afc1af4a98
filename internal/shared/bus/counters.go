package bus

import (
	"errors"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// DecodeMsgpack refuses an extension. The library would read a map out of one,
// and so believe a length that package pack has not measured.
func (c *Counters) DecodeMsgpack(d *msgpack.Decoder) error {
	if code, err := d.PeekCode(); err != nil || msgpcode.IsExt(code) {
		return errors.New("the counters are not a map")
	}
	return d.Decode((*map[string]uint64)(c))
}
