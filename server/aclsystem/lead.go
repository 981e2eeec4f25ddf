package aclsystem

import (
	"context"
	"sync"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/server/state"
)

const upkeepRetry = 250 * time.Millisecond

// Lead does the leader's work until ctx ends: it installs the built-in objects or, in a secondary
// datacenter, replicates the primary's, and it deletes tokens as they expire.
func (s *System) Lead(ctx context.Context, log state.Log) error {
	if !s.opts.Enabled {
		<-ctx.Done()
		return nil
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	if !s.primary() {
		wg.Go(func() { s.replicate(ctx, log) })
	}
	for first := true; ctx.Err() == nil; {
		if err := s.upkeep(ctx, log, first); err == nil {
			first = false
		} else if ctx.Err() == nil {
			s.opts.Logger.Warn("ACL upkeep failed; trying again", "error", err)
			notify.Sleep(ctx, upkeepRetry, nil)
		}
	}
	return nil
}

// upkeep does one thing that is due, or waits until something may be.
func (s *System) upkeep(ctx context.Context, log state.Log, first bool) error {
	v := s.store.View()
	// A restored snapshot may lack what was installed.
	setup, secret := state.ACLSetupOf(v), s.opts.InitialManagement
	if s.primary() && (first || !setup.Initialized || (secret != "" && !setup.Installed(secret))) {
		return s.initialize(ctx, log)
	}
	wait := time.Hour
	if next := state.ACLNextExpiry(v); !next.IsZero() {
		// The wall clock may jump, and a timer would not notice.
		wait = min(time.Until(next), time.Minute)
	}
	if wait <= 0 {
		n, err := state.ACLReap.Run(ctx, log, time.Now())
		s.opts.Logger.Debug("deleted expired tokens", "count", n)
		return err
	}
	watch := v.Watch()
	defer watch.Stop()
	notify.Sleep(ctx, wait, watch.C())
	return nil
}
