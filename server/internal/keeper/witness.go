package keeper

import (
	"context"
	"errors"
	"time"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
)

// Terms is what the founders of a cluster must agree on.
func (k *Keeper) Terms() string {
	if k.opts.RestoreWhenEmpty {
		return k.opts.Target + " with restore_when_empty"
	}
	return k.opts.Target
}

// Obstacle reports whether a fresh server may try to claim the target, and what is in its way. Before the first reading it has neither.
func (k *Keeper) Obstacle() (permitted bool, why *fault.Fault) {
	n := k.knowledge()
	if n.unreadable != nil {
		return false, k.unusable("read", n.unreadable)
	} else if n.seen == nil {
		return false, nil
	}
	why = k.occupied(n.seen)
	if permitted = why == nil && !time.Now().Before(n.notBefore); n.unwritable != nil {
		why = k.unusable("written", n.unwritable)
	}
	return permitted, why
}

func (k *Keeper) unusable(verb string, err error) *fault.Fault {
	return fault.New(fault.BackupUnreadable, "the backup target %s cannot be %s: %v", k.opts.Target, verb, err).
		Fix("mend that, and the servers go on by themselves; until then they start no cluster, since the target may hold data or belong to a live one")
}

// occupied returns nil if a server with no data may take over what it saw.
func (k *Keeper) occupied(s *sighting) *fault.Fault {
	wait := max(k.opts.Timeout, min(time.Duration(s.Timeout), maxTimeout))
	switch {
	case s.Cluster != "" && s.Datacenter != k.opts.Datacenter:
		return fault.New(fault.BackupClaimed, "the backup target %s belongs to datacenter %.64q", k.opts.Target, s.Datacenter).
			Fix("give each datacenter a backup.target of its own")
	case s.unused(), s.Founder == k.node.ID(), s.still >= wait:
		return nil
	case s.Cluster == "":
		return fault.New(fault.BackupClaimed, "the backup target %s has been used, and its claim is missing or damaged", k.opts.Target).
			Fix("wait: if no live cluster writes it again within %v, these servers take the target over", wait)
	}
	return fault.New(fault.BackupClaimed, "the backup target %s belongs to cluster %.64s, which may be alive out of sight", k.opts.Target, gossip.ClusterID(s.Cluster)).
		Fix("if it is dead, wait: these servers go on once it has left its claim alone for %v; if it lives, make retry_join reach it; "+
			"a separate cluster needs a backup.target of its own", wait)
}

// Claim takes the target for a plan that this server proposes. It must not be called for a plan while an earlier one of this server's may still commit.
func (k *Keeper) Claim(ctx context.Context, plan string) error {
	k.turn.Lock()
	defer k.turn.Unlock()
	s, err := k.look(ctx)
	if err != nil {
		return err
	}
	err = k.takeOver(ctx, s, plan, k.node.ID())
	if errors.Is(err, backup.ErrConflict) {
		// This stops the proposals, if another has won.
		_, _ = k.look(ctx)
	}
	return err
}

func (k *Keeper) takeOver(ctx context.Context, s *sighting, cluster, founder string) error {
	if why := k.occupied(s); why != nil {
		return why
	}
	c := s.claim
	c.Cluster, c.Founder, c.Floor = cluster, founder, 0
	_, err := k.write(ctx, s, c)
	if err == nil && s.Cluster != "" && s.Founder == "" {
		k.log.Warn("took the backup target over from a cluster that has stopped renewing its claim", "target", k.opts.Target, "from", s.Cluster)
	}
	return err
}
