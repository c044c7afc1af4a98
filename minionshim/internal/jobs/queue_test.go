package jobs

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

func push(t *testing.T, q *Queue, from *uplink.Link, head string) {
	t.Helper()
	if err := q.Push(from, wire.Job{Head: []byte(head)}); err != nil {
		t.Fatal(err)
	}
}

func TestJobsOutlastAMoveButNotTheLastLink(t *testing.T) {
	var q Queue
	old, next := &uplink.Link{}, &uplink.Link{}
	q.Attach()
	push(t, &q, old, "a")
	q.Attach()
	push(t, &q, next, "a")
	push(t, &q, next, "b")
	q.Detach()
	first, err := q.First(t.Context())
	if err != nil || string(first.Head) != "a" || q.Size() != 2 {
		t.Fatalf("after the move %d jobs wait, and the first is %+v: %v", q.Size(), first, err)
	}
	q.Detach()
	if q.Size() != 0 || !errors.Is(context.Cause(first.ctx), errOffline) {
		t.Errorf("with no link %d jobs wait, and the first has %v", q.Size(), context.Cause(first.ctx))
	}
	q.Finish(first)
	if q.LastID() != nil {
		t.Error("the cursor moved past a job that the next gateway must send again")
	}
}

func TestAGatewayCannotFillTheQueue(t *testing.T) {
	var q Queue
	for i := range maxQueue {
		push(t, &q, &uplink.Link{}, strconv.Itoa(i))
	}
	if err := q.Push(&uplink.Link{}, wire.Job{Head: []byte("more")}); !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("one more gave %v", err)
	}
}

func TestAClonesJobCountsAsFromBeforeItsConnection(t *testing.T) {
	var q Queue
	q.Attach()
	q.linked = q.linked.Add(-time.Minute)
	q.Warned()
	if err := q.Push(nil, wire.Job{}); err != nil {
		t.Fatal(err)
	}
	if job := q.jobs[0]; !job.linked.Equal(job.arrived) {
		t.Errorf("no bridge would be asked about a job from after %s", job.linked)
	}
}
