package message

import (
	"crypto/ecdsa"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const jobLabel seal.Label = "job"

// JobID is random, and names one publication. Salt's jid does not: two masters
// may choose the same, and one may publish it twice.
type JobID [16]byte

// JobHead is the signed, readable part of a job.
type JobHead struct {
	ID       JobID        `msgpack:"id"`
	JID      string       `msgpack:"jid"`
	Fleet    string       `msgpack:"fleet"`
	Bridge   string       `msgpack:"bridge"`
	Manifest uint64       `msgpack:"manifest"` // the version that the bridge had
	Epoch    record.Epoch `msgpack:"epoch"`
	Issued   time.Time    `msgpack:"issued"`
	Expires  time.Time    `msgpack:"expires"`
	Body     Extent       `msgpack:"body"`
}

// SealJob fills in head's ID and Body, and returns the job with its whole body.
func SealJob(head *JobHead, load []byte, jobKey seal.Secret, signer *ecdsa.PrivateKey) (wire.Job, error) {
	rand.Read(head.ID[:])
	body, err := SealBody(jobKey.Derive(jobLabel, head.ID[:]).Key(), jobLabel, load)
	if err != nil {
		return wire.Job{}, err
	}
	head.Body = extentOf(body)
	job := wire.Job{Head: pack.Encode(head), Body: body}
	job.Sig, err = seal.Sign(signer, jobLabel, job.Head)
	return job, err
}

// PeekJob reads a job's head without verifying it.
func PeekJob(job wire.Job) (JobHead, error) { return pack.Decode[JobHead](job.Head) }

// VerifyJob returns the head of a job that a bridge on m signed for m's fleet.
func VerifyJob(job wire.Job, m record.Manifest) (JobHead, error) {
	head, err := PeekJob(job)
	if err != nil {
		return head, err
	}
	if head.Fleet != m.Fleet {
		return head, fmt.Errorf("it is for fleet %.64q", head.Fleet)
	}
	bridge, ok := m.Bridge(head.Bridge)
	if !ok {
		return head, fmt.Errorf("bridge %.80q is not on the fleet's manifest", head.Bridge)
	}
	if err := bridge.Key.Verify(jobLabel, job.Head, job.Sig); err != nil {
		return head, fmt.Errorf("its signature is %w", err)
	}
	return head, checkSize(head.Body.Size)
}

// Open returns Salt's load from the body that belongs to a verified head. The
// digest matters: every minion of the fleet could seal another body.
func (h JobHead) Open(body []byte, jobKey seal.Secret) ([]byte, error) {
	if extentOf(body) != h.Body {
		return nil, fmt.Errorf("its body is %w", seal.ErrForged)
	}
	return OpenBody(jobKey.Derive(jobLabel, h.ID[:]).Key(), jobLabel, body)
}
