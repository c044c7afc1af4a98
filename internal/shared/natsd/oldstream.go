package natsd

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// oldStream is a node's copy of a stream from before the nodes had signed accounts. Its files are only ever read.
type oldStream struct {
	dir     string
	config  server.StreamConfig
	lastSeq uint64
}

// oldAccountDir is where a node kept its streams under the file of an earlier release.
func oldAccountDir(storeDir string) string {
	return filepath.Join(storeDir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT)
}

// oldStreamDirs leaves out what NATS would not open: a stream that it was deleting, or had not finished making.
func oldStreamDirs(storeDir string) (dirs []string, err error) {
	parent := filepath.Join(oldAccountDir(storeDir), "streams")
	entries, err := os.ReadDir(parent)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		dir := filepath.Join(parent, entry.Name())
		_, err := os.Stat(filepath.Join(dir, server.JetStreamMetaFile))
		if !errors.Is(err, fs.ErrNotExist) && !strings.HasPrefix(entry.Name(), ".") {
			dirs = append(dirs, dir)
		}
	}
	return dirs, nil
}

func readOldStream(dir string) (oldStream, error) {
	data, err := os.ReadFile(filepath.Join(dir, server.JetStreamMetaFile))
	if err != nil {
		return oldStream{}, err
	}
	var info server.FileStreamInfo
	if err := json.Unmarshal(data, &info); err != nil {
		return oldStream{}, err
	}
	s := oldStream{dir: dir, config: info.StreamConfig}
	blocks, err := fs.Glob(os.DirFS(dir), "msgs/*.blk")
	if err != nil {
		return oldStream{}, err
	}
	for _, name := range blocks {
		block, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return oldStream{}, err
		}
		s.lastSeq = max(s.lastSeq, lastSeqIn(block))
	}
	return s, nil
}

// lastSeqIn reads one of NATS's message files, as no server can open a cluster's stream without changing it. Each record
// starts with its length and its sequence number, whose high bits are flags.
func lastSeqIn(block []byte) (last uint64) {
	const headerSize, lengthFlags, seqFlags = 22, 1 << 31, 3 << 62
	for len(block) >= headerSize {
		length := int(binary.LittleEndian.Uint32(block) &^ lengthFlags)
		if length < headerSize || length > len(block) { // a crash has cut the last one short
			break
		}
		last = max(last, binary.LittleEndian.Uint64(block[4:])&^seqFlags)
		block = block[length:]
	}
	return last
}

// restore makes the stream in conn's account, with its settings and each message's number and time.
func (s oldStream) restore(ctx context.Context, conn *nats.Conn) error {
	request, err := json.Marshal(server.JSApiStreamRestoreRequest{Config: s.config})
	if err != nil {
		return err
	}
	begun, err := askRestore(ctx, conn, fmt.Sprintf(server.JSApiStreamRestoreT, s.config.Name), request, 15*time.Second)
	if err != nil {
		return err
	}
	sendChunk := func(chunk []byte) error {
		for tries := 1; ; tries++ {
			_, err := askRestore(ctx, conn, begun.DeliverSubject, chunk, 15*time.Second)
			// This node may not yet have heard that another is listening.
			if !errors.Is(err, nats.ErrNoResponders) || tries == 40 {
				return err
			}
			retry.Sleep(ctx, 50*time.Millisecond)
		}
	}
	if err := s.pack(chunkWriter(sendChunk)); err != nil {
		return err
	}
	_, err = askRestore(ctx, conn, begun.DeliverSubject, nil, 2*time.Minute) // NATS opens the stream before it answers
	return err
}

func askRestore(
	ctx context.Context, conn *nats.Conn, subject string, data []byte, patience time.Duration,
) (answer server.JSApiStreamRestoreResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, subject, data)
	if err != nil || len(reply.Data) == 0 {
		return answer, err
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return answer, err
	}
	return answer, answer.ToError()
}

// pack writes the stream's files as NATS's snapshots have them. It leaves the consumers out, as readers make their own.
func (s oldStream) pack(w io.Writer) error {
	compressed := s2.NewWriter(w, s2.WriterConcurrency(1))
	archive := tar.NewWriter(compressed)
	files := os.DirFS(s.dir)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(name, "obs/") {
			return err
		}
		data, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err = archive.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressed.Close()
}

// chunkWriter cuts what is written into parts that fit a message.
type chunkWriter func([]byte) error

func (send chunkWriter) Write(data []byte) (int, error) {
	for rest := bytes.NewBuffer(data); rest.Len() > 0; {
		if err := send(rest.Next(256 << 10)); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
