package server

import (
	"context"
	"sync"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
)

// overloadRefusals is how many calls a server has lately refused when it says that it is overloaded.
const overloadRefusals = 10

// overloadNote keeps the trouble for a second, since every agent's ping asks for it.
type overloadNote struct {
	mu    sync.Mutex
	made  time.Time
	fault fault.Fault
}

// overload is the trouble of a server that is turning calls away. It has no figures, so that it is not news at each
// ping, and no token, since any member may ask.
func (s *Server) overload() []fault.Fault {
	if s.calls.Refused() < overloadRefusals {
		return nil
	}
	n := &s.overloadNote
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.made) > time.Second {
		top := s.top(acl.Fixed(true))
		if len(top.Agents) == 0 || len(top.Calls) == 0 {
			return nil
		}
		// Only its address: the reason is shown to tokens that may not read node names.
		agent := top.Agents[0].Name
		n.made, n.fault = time.Now(), *fault.New(fault.Overloaded, "%s is refusing calls; the heaviest caller is the agent at %s, and the heaviest call is %s",
			s.lan.Self().Name, agent, top.Calls[0].Name).Fix("run 'agent top' to see the token, and make that program ask for less")
	}
	return []fault.Fault{n.fault}
}

// answer serves the server port. It adds to a ping what only the request pipeline knows.
func (s *Server) answer(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	resp, err := s.calls.Call(ctx, req)
	if err != nil || req.Method != calls.Ping.Name() || req.From.Unverified {
		return resp, err
	}
	overload := s.overload()
	if overload == nil {
		return resp, nil
	}
	pong, err := calls.Ping.Decode(resp.Body)
	if err == nil {
		pong.Troubles = append(pong.Troubles, overload...)
		resp.Body, err = codec.Encode(&pong)
	}
	return resp, err
}
