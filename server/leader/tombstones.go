package leader

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/notify"
	"example.com/muster/server/state"
)

const (
	// tombstoneAge is the least time for which a deletion keeps an index of its own. The most is twice that.
	tombstoneAge = 5 * time.Minute
	reapStep     = 4096
)

// TombstoneReaper removes the records of keys and sessions that were deleted long ago.
type TombstoneReaper struct {
	store  *state.Store
	log    state.Log
	logger hclog.Logger
}

// NewTombstoneReaper returns a reaper that does nothing until Run.
func NewTombstoneReaper(store *state.Store, log state.Log, logger hclog.Logger) *TombstoneReaper {
	return &TombstoneReaper{store: store, log: log, logger: logger}
}

// Run reaps until ctx ends.
func (r *TombstoneReaper) Run(ctx context.Context) error {
	for {
		upTo := r.store.View().Index()
		if !notify.Sleep(ctx, tombstoneAge, nil) {
			return nil
		}
		if !state.HasTombstones(r.store.View()) {
			continue
		}
		if err := r.reap(ctx, upTo); err != nil && ctx.Err() == nil {
			r.logger.Warn("could not remove old tombstones; trying again later", "error", err)
		}
	}
}

func (r *TombstoneReaper) reap(ctx context.Context, upTo uint64) (err error) {
	for step := (&state.Reap{UpTo: upTo, Limit: reapStep}); step != nil && err == nil; {
		step, err = state.TombstonesReap.Run(ctx, r.log, *step)
	}
	return err
}
