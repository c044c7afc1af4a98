package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

// A log is logMagic and then records: a length, a CRC-32 of the length, a CRC-32
// of the value, and the packed value.
const (
	logName    = "saltgate log "
	logMagic   = logName + "1\n"
	recordHead = 12
)

var errDamaged = errors.New("is damaged")

type logFile[T any] struct {
	path    string
	file    *os.File
	size    int64 // of the whole records
	records int
}

// openLog gives each record to each. After errDamaged the caller must replace.
func openLog[T any](path string, each func(T)) (*logFile[T], error) {
	l := &logFile[T]{path: path}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, l.replace(nil)
	}
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(data, []byte(logName)) && !bytes.HasPrefix(data, []byte(logMagic)) {
		return nil, fault.New("run the release that wrote it, or a later one", "%s has a later format", path)
	}
	whole, err := parseLog(data, func(v T) {
		l.records++
		each(v)
	})
	if err != nil {
		return l, fmt.Errorf("%s %w", path, err)
	}
	l.size = int64(whole)
	return l, nil
}

// parseLog returns the size of the whole records. A last one that a crash cut
// short is no damage: nothing was done on its word.
func parseLog[T any](data []byte, each func(T)) (int, error) {
	rest, ok := bytes.CutPrefix(data, []byte(logMagic))
	if !ok {
		return 0, errDamaged
	}
	for len(rest) >= recordHead && len(bytes.TrimLeft(rest, "\x00")) > 0 {
		size := uint64(binary.BigEndian.Uint32(rest))
		if crc32.ChecksumIEEE(rest[:4]) != binary.BigEndian.Uint32(rest[4:]) {
			return 0, errDamaged
		}
		if size > uint64(len(rest)-recordHead) {
			break
		}
		body := rest[recordHead:][:size]
		v, err := pack.Decode[T](body)
		if err != nil || crc32.ChecksumIEEE(body) != binary.BigEndian.Uint32(rest[8:]) {
			return 0, errDamaged
		}
		each(v)
		rest = rest[recordHead+size:]
	}
	return len(data) - len(rest), nil
}

func appendRecord[T any](data []byte, v T) []byte {
	body := pack.Encode(v)
	data = binary.BigEndian.AppendUint32(data, uint32(len(body)))
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data[len(data)-4:]))
	return append(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(body)), body...)
}

// append adds v, and waits for the disk if sync is set.
func (l *logFile[T]) append(v T, sync bool) (err error) {
	if l.file == nil {
		l.file, err = os.OpenFile(l.path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		err = l.file.Truncate(l.size)
	}
	data := appendRecord(nil, v)
	if err == nil {
		_, err = l.file.WriteAt(data, l.size)
	}
	if err == nil && sync {
		err = l.file.Sync()
	}
	if err != nil {
		l.close() // the next append cuts off what this one left
		return err
	}
	l.size, l.records = l.size+int64(len(data)), l.records+1
	return nil
}

func (l *logFile[T]) replace(records []T) error {
	data := []byte(logMagic)
	for _, v := range records {
		data = appendRecord(data, v)
	}
	l.close()
	err := statedir.Write(l.path, data, 0o600)
	if now, _ := os.ReadFile(l.path); bytes.Equal(now, data) { // also if only the last flush failed
		l.size, l.records = int64(len(data)), len(records)
	}
	return err
}

func (l *logFile[T]) close() {
	if l.file != nil {
		l.file.Close()
		l.file = nil
	}
}
