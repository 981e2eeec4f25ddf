package leader

import (
	"context"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

// ForgetWrites drops the remembered results of old writes from a quiet cluster, until ctx ends.
func ForgetWrites(ctx context.Context, store *state.Store, log state.Log) error {
	for notify.Sleep(ctx, time.Minute, nil) {
		if state.HasOldWrites(store.View().Untracked(), time.Now()) {
			// A failure is the cluster's, and is reported as such. The next round tries again.
			_, _ = state.WritesForget.Run(ctx, log, rpc.None{})
		}
	}
	return nil
}
