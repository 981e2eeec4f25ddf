package agent

import (
	"context"

	"example.com/muster/agent/internal/agentapi"
	"example.com/muster/agent/retryjoin"
)

func (a *Agent) agentAPIOptions() agentapi.Options {
	pool := func(j *joiner) *agentapi.Pool {
		if j == nil {
			return nil
		}
		return &agentapi.Pool{Pool: j.pool, Loop: j.loop, JoinOnce: func(ctx context.Context, s *retryjoin.Source) (agentapi.JoinResult, error) {
			return j.joinOnce(ctx, s)
		}}
	}
	o := agentapi.Options{
		Node: a.config.Node.Name, LAN: pool(a.lan), WAN: pool(a.wan), Self: a.self, Leave: a.Leave, Reload: a.Reload,
		Parse: a.opts.Providers.ParseRemote, ForceLeft: func(string) {}, Log: a.log, Doctor: a.sharedDoctor(),
	}
	if a.config.EnableRemoteExecSources {
		o.Parse = a.opts.Providers.WithRemoteExec().ParseRemote
	}
	if a.server != nil {
		o.ForceLeft = a.server.ForceLeft
	}
	return o
}
