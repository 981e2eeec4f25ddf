// Package servertest runs the request pipeline and the state store in-process, as a lone leader with no raft.
//
// It is not meant for outside programs.
package servertest

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// Datacenter is the datacenter of every Server.
const Datacenter = "dc1"

// Server is an rpc.Caller and a state.Log. Register handlers on its Dispatcher.
type Server struct {
	*dispatch.Dispatcher
	Store *state.Store

	mu    sync.Mutex
	index uint64
}

// New returns a server with no handlers. A nil authorize turns ACLs off.
func New(authorize dispatch.Authorize) *Server {
	s := &Server{Store: state.New(), index: 1}
	s.Dispatcher = dispatch.New(dispatch.Options{Datacenter: Datacenter, Store: s.Store, Cluster: alone{s}, Authorize: authorize})
	return s
}

// Append applies the entry at once.
func (s *Server) Append(_ context.Context, entry []byte) (state.Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index++
	return s.Store.Apply(&raft.Log{Index: s.index, Data: entry, AppendedAt: time.Now()}).(state.Outcome), nil
}

// Require admits everything: no other server could misread it.
func (*Server) Require(context.Context, capability.Level) error { return nil }

type alone struct{ *Server }

func (alone) Leading() bool                       { return true }
func (alone) Changed() <-chan struct{}            { return nil }
func (alone) Confirm(context.Context, bool) error { return nil }
func (alone) Contact() (time.Duration, bool)      { return 0, true }

func (alone) ToLeader(context.Context, *rpc.Request) (*rpc.Response, error) {
	return nil, rpc.ErrNoLeader
}

func (alone) ToDatacenter(context.Context, *rpc.Request) (*rpc.Response, error) {
	return nil, rpc.Errorf(rpc.Internal, "No path to datacenter")
}
