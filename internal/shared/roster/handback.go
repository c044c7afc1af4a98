package roster

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Witness keeps a part's Archive on disk, and hands it back to a CA that has been restored.
type Witness struct {
	Archive *Archive
	CA      func() caapi.Client
	Tally   *tally.Tally

	isLive   atomic.Bool
	hasBreak atomic.Bool // since the CA was last asked
	handed   time.Time   // the end of the last gap that was filled; Run's own
}

// SetLive is told whether the roster is being read from NATS. A restore that has lost any record has lost NATS too, so
// the CA is asked only after a break.
func (w *Witness) SetLive(live bool) {
	w.isLive.Store(live)
	w.hasBreak.Store(true)
}

// Run needs no NATS, which refuses a part that enrolled after the backup. It ends with ctx.
func (w *Witness) Run(ctx context.Context) {
	defer w.save(ctx)
	asking := task.NewGroup(ctx)
	defer asking.Stop()
	asking.Go(func(ctx context.Context) {
		retry.Every(ctx, 2*time.Second, func() {
			hadBreak := w.hasBreak.Swap(false)
			if w.isLive.Load() && !hadBreak {
				return
			}
			if err := w.handBack(ctx); err != nil { // a CA that is down is reported by others
				w.hasBreak.Store(true)
			}
		})
	})
	retry.Every(ctx, time.Second/2, func() { w.save(ctx) })
}

func (w *Witness) save(ctx context.Context) {
	if err := w.Archive.Save(); err != nil {
		w.Tally.Note("the roster's copy is not stored", fault.WithHint(err, "make room on the disk; a restore may need it"))
		retry.Sleep(ctx, 10*time.Second) // each try writes the whole file
	}
}

func (w *Witness) handBack(ctx context.Context) error {
	gap, err := caapi.AskGap.Call(ctx, w.CA(), caapi.None{})
	if err != nil || gap.To.Equal(w.handed) {
		return err
	}
	records := w.Archive.Select(func(version uint64) bool { return gap.Contains(record.TimeOf(version)) })
	for part := range slices.Chunk(records, caapi.MaxHandBack) {
		if _, err := caapi.HandBack.Call(ctx, w.CA(), caapi.HandBackRequest{Records: part}); err != nil {
			w.Tally.NoteError(ctx, "the restored CA has yet to learn the roster", err)
			return err
		}
	}
	if _, err := caapi.HandBack.Call(ctx, w.CA(), caapi.HandBackRequest{Last: true}); err != nil {
		return err
	}
	w.handed = gap.To
	return nil
}
