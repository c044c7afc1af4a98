package returns

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// gatherTime is nothing beside a job's own time.
const gatherTime = 5 * time.Millisecond

// letMoreGather is called after a batch of size. While many minions return, a few large batches cost the master and NATS
// far less than many small ones. There is no pause after a return that came alone, nor after a full batch.
func letMoreGather(ctx context.Context, size, full int) {
	if size > 1 && size < full {
		retry.Sleep(ctx, gatherTime)
	}
}
