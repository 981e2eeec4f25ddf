package agent

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/topapi"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
)

// observeCalls counts and times the calls that a server takes, and starts to limit them.
func (a *Agent) observeCalls() {
	if a.server == nil {
		return
	}
	count := a.metrics.Counter("rpc.requests", "Calls that this server has answered or passed on.", "method", "outcome")
	duration := a.metrics.Histogram("rpc.request_duration", "Time to answer a call that does not block, queueing included.", "method")
	over := a.metrics.Counter("rpc.over_rate_limit", "Calls from other agents that were past limits.request_limits.", "limit", "mode")
	warning := &rate.Sometimes{Interval: 10 * time.Second}
	received, timers := a.metrics.Tally("rpc.request", "Calls that came from other agents."), callTimers(a.metrics)
	a.server.Observe(dispatch.Observer{
		Query:      a.metrics.Tally("rpc.query", "Reads of the state that this server has answered, blocking or not.").Inc,
		Unreadable: a.metrics.Tally("rpc.request_error", "Calls that this server could not make sense of.").Inc,
		Served:     func(method string, took time.Duration) { timers[method].Observe(took) },
		Done: func(req *rpc.Request, took time.Duration, err error) {
			if req.From.Addr.IsValid() {
				received.Inc()
			}
			if count.Inc(req.Method, outcome(err)); req.MinIndex == 0 {
				duration.Observe(took, req.Method)
			}
		},
		OverRate: func(key, mode string) {
			over.Inc(key, mode)
			warning.Do(func() {
				a.log.Warn("calls from agents are over the rate limit; 'agent top' shows whose", "limit", key, "mode", mode)
			})
		},
	})
	a.limitCalls(a.config)
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case rpc.Shed(err):
		return "refused"
	case errors.Is(err, context.Canceled):
		return "abandoned"
	}
	return "error"
}

func (a *Agent) limitCalls(c *config.Config) {
	if a.server != nil {
		a.server.SetRates(dispatch.Rates(c.Limits.Requests))
	}
}

// eachServer lists the live servers of this datacenter, each with the way to call it and no other.
func (a *Agent) eachServer() (servers []topapi.Server) {
	lan := a.node.LAN()
	for _, m := range lan.Servers() {
		switch {
		case a.server != nil && m.Name == lan.Self().Name:
			servers = append(servers, topapi.Server{Name: m.Name, RPC: a.server})
		case m.Live():
			servers = append(servers, topapi.Server{Name: m.Name, RPC: a.node.Conns().To(reach.TargetOf(m))})
		}
	}
	return servers
}
