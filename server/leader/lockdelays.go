package leader

import (
	"context"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/server/state"
)

const (
	// delayGrain bounds how often the delays are looked through.
	delayGrain = 10 * time.Millisecond
	delayRetry = 100 * time.Millisecond
)

// TimeLockDelays ends each lock delay once it has been in this server's state for its whole length, until ctx ends.
// Every server runs it, so that a new leader need not start the delays again; only the leader's log takes the command.
func TimeLockDelays(ctx context.Context, store *state.Store, log state.Log) {
	deadlines := map[state.LockDelay]time.Time{}
	for ctx.Err() == nil {
		view, now, wait := store.View(), time.Now(), time.Hour
		known := deadlines
		deadlines = map[state.LockDelay]time.Time{}
		var due []state.LockDelay
		for d := range state.LockDelays(view) {
			if d.For == 0 {
				continue
			}
			id := state.LockDelay{Key: d.Key, Index: d.Index}
			if deadlines[id] = known[id]; deadlines[id].IsZero() {
				deadlines[id] = now.Add(d.For)
			}
			if left := deadlines[id].Sub(now); left > 0 {
				wait = min(wait, left)
			} else if len(due) < expiryBatch {
				due, wait = append(due, id), min(wait, delayRetry)
			}
		}
		changed := view.Watch()
		if len(due) > 0 {
			_, _ = state.LockDelaysEnd.Run(ctx, log, due)
		}
		notify.Sleep(ctx, delayGrain, nil)
		notify.Sleep(ctx, wait-delayGrain, changed.C())
		changed.Stop()
	}
}
