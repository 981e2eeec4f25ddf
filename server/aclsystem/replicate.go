package aclsystem

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

const (
	batchObjects = 1024
	batchBytes   = 256 << 10
	// pollWait is also how long a silently lost connection, or a local restore, can go unnoticed.
	pollWait    = 30 * time.Second
	callTimeout = 15 * time.Second
	firstRetry  = 100 * time.Millisecond
	lastRetry   = 5 * time.Second
	// catchUpWait bounds how long a forwarded write waits to be replicated back.
	catchUpWait = 2 * time.Second
)

type replicationStatus struct {
	mu sync.Mutex
	model.ACLReplicationStatus
}

// update changes the status, if change is not nil, and returns it.
func (r *replicationStatus) update(change func(*model.ACLReplicationStatus)) model.ACLReplicationStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	if change != nil {
		change(&r.ACLReplicationStatus)
	}
	return r.ACLReplicationStatus
}

func (s *System) registerReplication(d *dispatch.Dispatcher) {
	// Both need acl:write, so that a token that is too weak fails at once and not at the first secret.
	dispatch.Read(d, calls.ACLVersions, requires[rpc.None](s, needWrite), func(c *dispatch.Context, _ rpc.None) ([]model.ACLVersion, uint64, error) {
		return state.ACLVersions(c.View), state.ACLIndex(c.View), nil
	})
	dispatch.Live(d, calls.ACLFetch, requires[[]model.ACLRef](s, needWrite), fetch)
	open := dispatch.Open[rpc.None]("no token works in a datacenter whose replication has never run")
	dispatch.Live(d, calls.ACLReplication, open, func(context.Context, *dispatch.Context, rpc.None) (model.ACLReplicationStatus, error) {
		status := s.status.update(nil)
		if !s.opts.Enabled {
			return status, acl.ErrDisabled
		}
		if !s.primary() {
			status.Enabled, status.SourceDatacenter, status.ReplicationType = true, s.opts.PrimaryDatacenter, "tokens"
		}
		return status, nil
	})
}

func fetch(_ context.Context, c *dispatch.Context, refs []model.ACLRef) (out calls.ACLFetchResult, _ error) {
	size := 0
	for _, ref := range refs {
		link := model.ACLLink{ID: ref.ID}
		switch ref.Kind {
		case model.ACLKindPolicy:
			size += collect(&out.Batch.Policies, state.ACLPolicy(c.View, link))
		case model.ACLKindRole:
			size += collect(&out.Batch.Roles, state.ACLRole(c.View, link))
		case model.ACLKindToken:
			if t := state.ACLToken(c.View, ref.ID); t != nil && !t.Local {
				size += collect(&out.Batch.Tokens, t)
			}
		}
		if out.Count++; size >= batchBytes {
			break
		}
	}
	return out, nil
}

// collect appends an object that exists, and returns its encoded size.
func collect[T any](list *[]*T, object *T) int {
	if object == nil {
		return 0
	}
	*list = append(*list, object)
	data, _ := codec.Encode(object) // it was decoded from the log
	return len(data)
}

func (s *System) replicate(ctx context.Context, log state.Log) {
	s.status.update(func(st *model.ACLReplicationStatus) { st.Running = true })
	defer s.status.update(func(st *model.ACLReplicationStatus) { st.Running = false })
	var index uint64
	var lastFailure string
	for retry := firstRetry; ; {
		changed := s.opts.TokenChanged()
		next, err := s.replicateOnce(ctx, log, index)
		if ctx.Err() != nil {
			return
		}
		if index = next; err == nil {
			s.status.update(func(st *model.ACLReplicationStatus) {
				st.ReplicatedIndex, st.ReplicatedRoleIndex, st.ReplicatedTokenIndex, st.LastSuccess = index, index, index, time.Now().UTC()
			})
			if lastFailure != "" {
				s.opts.Logger.Info("ACL replication works again", "primary", s.opts.PrimaryDatacenter)
			}
			retry, lastFailure = firstRetry, ""
			continue
		}
		if rpc.Is(err, rpc.Denied) {
			err = fmt.Errorf("%w; set acl.tokens.replication to a global token with acl = \"write\"", err)
		}
		s.status.update(func(st *model.ACLReplicationStatus) {
			st.LastError, st.LastErrorMessage = time.Now().UTC(), err.Error()
		})
		if err.Error() != lastFailure {
			lastFailure = err.Error()
			s.opts.Logger.Warn("ACL replication failed; the local copy stays in force", "primary", s.opts.PrimaryDatacenter, "error", err)
		}
		notify.Sleep(ctx, retry, changed)
		retry = min(2*retry, lastRetry)
	}
}

// replicateOnce waits for the primary to move past index, then makes the local copy equal to it.
// It compares content and not indexes, so it is right after a restore on either side.
func (s *System) replicateOnce(ctx context.Context, log state.Log, index uint64) (uint64, error) {
	o := rpc.Options{Datacenter: s.opts.PrimaryDatacenter, Token: s.opts.ReplicationToken()}
	poll := o
	poll.MinIndex, poll.MaxWait = index, pollWait
	pollCtx, cancel := context.WithTimeout(ctx, pollWait+callTimeout)
	remote, meta, err := calls.ACLVersions.Call(pollCtx, s.opts.Primary, poll, rpc.None{})
	cancel()
	if err != nil {
		return 0, err
	}
	wanted, revoked, unused := difference(state.ACLVersions(s.store.View().Untracked()), remote)
	// Tokens are deleted first and policies last, so that no token is ever without a policy that restricts it.
	if err := deleteAll(ctx, log, revoked); err != nil {
		return 0, err
	}
	for len(wanted) > 0 {
		fetchCtx, cancel := context.WithTimeout(ctx, callTimeout)
		got, _, err := calls.ACLFetch.Call(fetchCtx, s.opts.Primary, o, wanted[:min(len(wanted), batchObjects)])
		cancel()
		if err != nil {
			return 0, err
		}
		if got.Count < 1 || got.Count > len(wanted) {
			return 0, errors.New("the primary datacenter's answer does not match the request")
		}
		if err := fitLevel(ctx, log, got.Batch.Tokens); err != nil {
			return 0, err
		}
		if _, err := state.ACLReplicate.Run(ctx, log, got.Batch); err != nil {
			return 0, err
		}
		wanted = wanted[got.Count:]
	}
	if err := deleteAll(ctx, log, unused); err != nil {
		return 0, err
	}
	return meta.Index, nil
}

// fitLevel drops AuthMethod while this datacenter has servers that do not know it, or one login in the primary would
// hold up every change behind it. The field grants nothing, and a global token is logged out in the primary.
func fitLevel(ctx context.Context, log state.Log, tokens []*model.ACLToken) error {
	tokens = slices.DeleteFunc(slices.Clone(tokens), func(t *model.ACLToken) bool { return t == nil || t.AuthMethod == "" })
	if len(tokens) == 0 {
		return nil
	}
	if err := state.Require(ctx, log, capability.V2); !rpc.Is(err, rpc.Conflict) {
		return err
	}
	for _, t := range tokens {
		t.AuthMethod = ""
	}
	return nil
}

func deleteAll(ctx context.Context, log state.Log, all []model.ACLRef) error {
	for refs := range slices.Chunk(all, batchObjects) {
		if _, err := state.ACLReplicate.Run(ctx, log, model.ACLBatch{Deleted: refs}); err != nil {
			return err
		}
	}
	return nil
}

// difference returns what to fetch, the tokens to delete, and the roles and policies to delete.
func difference(local, remote []model.ACLVersion) (wanted, revoked, unused []model.ACLRef) {
	have := make(map[model.ACLRef][]byte, len(local))
	for _, v := range local {
		have[v.ACLRef] = v.Hash
	}
	for _, v := range remote {
		if !bytes.Equal(have[v.ACLRef], v.Hash) {
			wanted = append(wanted, v.ACLRef)
		}
		delete(have, v.ACLRef)
	}
	for ref := range have {
		if ref.Kind == model.ACLKindToken {
			revoked = append(revoked, ref)
		} else {
			unused = append(unused, ref)
		}
	}
	return wanted, revoked, unused
}

func version(kind model.ACLKind, id string, hash []byte) model.ACLVersion {
	return model.ACLVersion{ACLRef: model.ACLRef{Kind: kind, ID: id}, Hash: hash}
}

// forward runs a global write in the primary datacenter. It then waits briefly for the version
// written (one with no hash for a delete) to arrive, so that the caller can use it here at once.
func forward[Q, R any](ctx context.Context, s *System, c *dispatch.Context, m rpc.Write[Q, R], q Q, written func(R) model.ACLVersion) (r R, err error) {
	if err := c.Act(ctx); err != nil {
		return r, err
	}
	r, err = m.Call(ctx, s.opts.Primary, rpc.Options{Datacenter: s.opts.PrimaryDatacenter, Token: c.Options.Token}, q)
	// These codes would make agents take this datacenter's own servers for down.
	if rpc.Is(err, rpc.NoLeader) || rpc.Is(err, rpc.Unreachable) {
		return r, rpc.Errorf(rpc.Internal, "nothing was changed: policies, roles and global tokens are written in the primary datacenter %s: %v", s.opts.PrimaryDatacenter, err)
	}
	if status := s.status.update(nil); err != nil || !status.LastSuccess.After(status.LastError) {
		return r, err
	}
	want := written(r)
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	for v := s.store.View(); ctx.Err() == nil && !bytes.Equal(state.ACLHash(v, want.ACLRef), want.Hash); v = s.store.View() {
		watch := v.Watch()
		notify.Sleep(ctx, catchUpWait, watch.C())
		watch.Stop()
	}
	return r, nil
}
