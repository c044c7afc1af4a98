package message

// The bounds of a request of KindEvents or KindFiles.
const (
	MaxBatch     = 200       // entries
	MaxBatchSize = 256 << 10 // bytes, before compression
)

// Event is one entry of a shim's outbox that is no job's return.
type Event struct {
	Outbox uint64 `msgpack:"outbox"` // as in RequestHead
	Load   []byte `msgpack:"load"`
}

// FileAnswer is what the master has said to a question that its minion has yet to ask.
type FileAnswer struct {
	Load   []byte `msgpack:"load"`
	Answer []byte `msgpack:"answer"`
}
