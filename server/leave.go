package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/consensus"
)

const (
	leaveWait  = 5 * time.Second
	leaveRetry = 50 * time.Millisecond
)

// departCall asks the leader to take the calling server out of raft.
var departCall = rpc.NewDirect[string, rpc.None]("Raft.Depart", capability.V1)

// handOver gives leadership to the voter that is furthest along, and waits until that one leads.
func (s *Server) handOver(ctx context.Context) error {
	// A voter that has only just started answers calls a moment before it follows this leader.
	for began := time.Now(); ; {
		err := errors.New("no other voter is in reach")
		for _, id := range s.successors(ctx) {
			if err = s.handOverTo(ctx, id); !rpc.Is(err, rpc.Conflict) {
				return err
			}
		}
		if !rpc.Is(err, rpc.Conflict) || time.Since(began) > time.Second || !notify.Sleep(ctx, leaveRetry, nil) {
			return err
		}
	}
}

func (s *Server) handOverTo(ctx context.Context, id string) error {
	if err := s.node.HandOver(id); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leaveWait)
	defer cancel()
	// This server's vote may be needed, so it stays until the election is over.
	for changed := s.node.Changed(); s.node.Leader() == "" && notify.Sleep(ctx, leaveWait, changed); {
		changed = s.node.Changed()
	}
	return nil
}

// successors lists the other voters that answer, furthest along first.
func (s *Server) successors(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var mu sync.Mutex
	var wg sync.WaitGroup
	lastIndex := map[string]uint64{}
	for _, id := range s.node.Voters() {
		if id == s.node.ID() {
			continue
		}
		wg.Go(func() {
			pong, err := s.ping(ctx, id)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				lastIndex[id] = pong.LastIndex
			}
		})
	}
	wg.Wait()
	return slices.SortedFunc(maps.Keys(lastIndex), func(a, b string) int { return cmp.Compare(lastIndex[b], lastIndex[a]) })
}

// stepDown hands over if this server leads and is not the only voter.
func (s *Server) stepDown(ctx context.Context) {
	if !s.node.Leading() || len(s.node.Voters()) < 2 {
		return
	}
	if err := s.handOver(ctx); err != nil {
		s.log.Warn("could not hand over leadership", "error", err)
	}
}

// Leave takes the server out of raft and out of gossip, so that the cluster needs one vote fewer.
// The last voter stays in raft, and so does one whose return may be the only way back to a majority.
func (s *Server) Leave(ctx context.Context) error {
	if voters := s.node.Voters(); len(voters) > 1 && slices.Contains(voters, s.node.ID()) && !s.canSpare(s.node.ID()) {
		return errors.New("this server is stopping but stays in raft, since the others have no live majority without it; start it again, and replace or remove the dead servers before it leaves")
	}
	s.leaving.Store(true)
	s.stepDown(ctx)
	var wg sync.WaitGroup
	var wanErr error
	if s.wan != nil {
		wg.Go(func() { wanErr = s.wan.Leave() })
	}
	// Gossip goes first, or the leader would adopt this server again as soon as it was removed.
	err := errors.Join(s.lan.Leave(), s.depart(ctx))
	wg.Wait()
	return errors.Join(err, wanErr)
}

func (s *Server) depart(ctx context.Context) error {
	if !s.inRaft(s.node.ID()) || slices.Equal(s.node.Voters(), []string{s.node.ID()}) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaveWait)
	defer cancel()
	for {
		s.stepDown(ctx)
		err := rpc.ErrNoLeader
		if leader := s.node.Leader(); leader != "" && leader != s.node.ID() {
			_, err = departCall.Call(ctx, s.peers.Caller(leader), s.node.ID())
		}
		if err == nil || !s.inRaft(s.node.ID()) {
			return nil
		}
		if !notify.Sleep(ctx, leaveRetry, nil) {
			return fmt.Errorf("left gossip but not raft (%w); the next leader will remove this server", err)
		}
	}
}

func (s *Server) registerLeave() {
	dispatch.Peer(s.calls, departCall, func(_ context.Context, _ rpc.Origin, id string) (rpc.None, error) {
		return rpc.None{}, s.removeFromRaft(id)
	})
}

func (s *Server) removeFromRaft(id string) error {
	if !s.node.Leading() {
		return rpc.ErrNoLeader
	}
	return consensus.Translate(s.node.Raft().RemoveServer(raft.ServerID(id), 0, leaveWait).Error())
}

// ForceLeft tells the pledge protocol that a server which it may be waiting for is gone for good.
func (s *Server) ForceLeft(name string) { s.formation.ForceLeftName(name) }
