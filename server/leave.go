package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
)

const (
	leaveWait  = 5 * time.Second
	leaveRetry = 50 * time.Millisecond
)

// departCall asks the leader to take the calling server out of raft.
var departCall = rpc.NewDirect[string, rpc.None]("Raft.Depart", capability.V1)

// Leave takes the server out of raft and out of gossip, so that the cluster needs one vote fewer.
// The last voter stays in raft, and so does one whose return may be the only way back to a majority.
func (s *Server) Leave(ctx context.Context) error {
	if voters := s.replica.Voters(); len(voters) > 1 && slices.Contains(voters, s.replica.ID()) && !s.replica.CanSpare(s.replica.ID()) {
		return errors.New("this server is stopping but stays in raft, since the others have no live majority without it; start it again, and replace or remove the dead servers before it leaves")
	}
	s.replica.BeginLeaving()
	s.replica.StepDown(ctx)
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
	if !s.replica.InRaft(s.replica.ID()) || slices.Equal(s.replica.Voters(), []string{s.replica.ID()}) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaveWait)
	defer cancel()
	for {
		s.replica.StepDown(ctx)
		err := rpc.ErrNoLeader
		if leader := s.replica.Leader(); leader != "" && leader != s.replica.ID() {
			_, err = departCall.Call(ctx, s.peers.Caller(leader), s.replica.ID())
		}
		if err == nil || !s.replica.InRaft(s.replica.ID()) {
			return nil
		}
		if !notify.Sleep(ctx, leaveRetry, nil) {
			return fmt.Errorf("left gossip but not raft (%w); the next leader will remove this server, and if the others cannot elect one, start it again", err)
		}
	}
}

func (s *Server) registerLeave() {
	dispatch.Peer(s.calls, departCall, func(ctx context.Context, _ rpc.Origin, id string) (rpc.None, error) {
		return rpc.None{}, s.replica.Remove(ctx, id)
	})
}

// ForceLeft tells the pledge protocol that a server which it may be waiting for is gone for good.
func (s *Server) ForceLeft(name string) { s.replica.ForceLeft(name) }
