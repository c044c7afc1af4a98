package message

// Verdict is what became of a job at one minion.
type Verdict string

// The verdicts.
const (
	Waiting   Verdict = "waiting"
	Delivered Verdict = "delivered"
	Returned  Verdict = "returned"
	Killed    Verdict = "killed" // it was running, and has ended with no return
	Expired   Verdict = "expired"
	Cancelled Verdict = "cancelled"
	Unsent    Verdict = "unsent"  // its master's bridge was away, and could not queue it later
	Unknown   Verdict = "unknown" // it may have run: the shim crashed as it handed it over, or has said nothing
)

// MayHaveRun reports whether the minion may have been given the job.
func (v Verdict) MayHaveRun() bool {
	return v == Delivered || v == Returned || v == Killed || v == Unknown
}

// MaxReceipts bounds the list in one request.
const MaxReceipts = 100

// Receipt is a shim's word on a job.
type Receipt struct {
	JID     string  `msgpack:"jid"`
	Verdict Verdict `msgpack:"verdict"`
	Retcode *int64  `msgpack:"retcode,omitempty"`
}
