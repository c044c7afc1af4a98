package message

import (
	"bytes"
	"errors"
	"testing"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

func TestOnlyAFleetsBridgeMakesItsJobs(t *testing.T) {
	key, other := testca.Key(t), testca.Key(t)
	manifest := record.Manifest{Fleet: "a", Bridges: []record.Bridge{{ID: "m1", Key: public(key)}, {ID: "m2", Key: public(other)}}}
	job := func(fleet, bridge string) wire.Job {
		job, err := SealJob(&JobHead{JID: "2030", Fleet: fleet, Bridge: bridge}, []byte("load"), seal.NewSecret(), key)
		check(t, err)
		return job
	}
	good := job("a", "m1")
	head, err := VerifyJob(good, manifest)
	if err != nil || head.JID != "2030" {
		t.Fatalf("got %+v, %v", head, err)
	}
	signed := func(label seal.Label, size int) wire.Job {
		head.Body.Size = size
		sig, err := seal.Sign(key, label, pack.Encode(head))
		check(t, err)
		return wire.Job{Head: pack.Encode(head), Sig: sig}
	}
	for why, bad := range map[string]wire.Job{
		"for another fleet":        job("b", "m1"),
		"by an unlisted bridge":    job("a", "m3"),
		"in another bridge's name": job("a", "m2"),
		"altered":                  {Head: bytes.Replace(good.Head, []byte("2030"), []byte("2031"), 1), Sig: good.Sig},
		"unsigned":                 {Head: good.Head},
		"signed as a request":      signed(requestLabel, 100),
		"of a huge size":           signed(jobLabel, maxSealed+1),
		"of a negative size":       signed(jobLabel, -1),
	} {
		if _, err := VerifyJob(bad, manifest); err == nil {
			t.Errorf("a job %s verified", why)
		}
	}
}

func TestAHolderOfTheJobKeyCannotSwapTheBody(t *testing.T) {
	key, jobKey, load := testca.Key(t), seal.NewSecret(), []byte("test.ping")
	var head, second JobHead
	job, err := SealJob(&head, load, jobKey, key)
	check(t, err)
	if got, err := head.Open(job.Body, jobKey); err != nil || !bytes.Equal(got, load) || bytes.Contains(job.Body, load) {
		t.Errorf("%q opened to %q, %v", job.Body, got, err)
	}
	if _, err := head.Open(job.Body, seal.NewSecret()); !errors.Is(err, seal.ErrForged) {
		t.Errorf("another key gave %v", err)
	}
	swapped, err := SealBody(jobKey.Derive(jobLabel, head.ID[:]).Key(), jobLabel, []byte("cmd.shell"))
	check(t, err)
	if got, err := head.Open(swapped, jobKey); !errors.Is(err, seal.ErrForged) {
		t.Errorf("another body gave %q, %v", got, err)
	}
	if _, err := SealJob(&second, load, jobKey, key); err != nil || second.ID == head.ID {
		t.Errorf("a second publication has id %x, %v", second.ID, err)
	}
}
