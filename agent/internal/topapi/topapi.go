// Package topapi serves /v1/operator/top: what callers have lately cost all the servers together.
package topapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	// patience is short, since the report is most wanted when some server is slow.
	patience     = 3 * time.Second
	defaultLimit = 10
	maxLimit     = 100
)

// Server is one server, with a Caller that asks no other.
type Server struct {
	Name string
	RPC  rpc.Caller
}

// Routes returns the route. It asks each of servers.
func Routes(servers func() []Server) []httpapi.Route {
	return []httpapi.Route{{Method: http.MethodGet, Path: "/v1/operator/top", Access: httpapi.ByServer(), Handle: func(c *httpapi.Call) error {
		limit, err := c.Uint("limit")
		if err != nil {
			return err
		}
		if c.Query.Get("dc") != "" {
			return httpapi.BadRequest("?dc is not supported here; ask an agent of that datacenter")
		}
		report, err := gather(c.Context(), servers(), c.Token, int(min(cmp.Or(limit, defaultLimit), maxLimit)))
		if err != nil {
			return err
		}
		return httpapi.SendJSON(c, report)
	}}}
}

// gather fails only if no server answers.
func gather(ctx context.Context, servers []Server, token string, limit int) (report model.TopReport, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Compare(a.Name, b.Name) })
	tops, errs := make([]model.Top, len(servers)), make([]error, len(servers))
	var wg sync.WaitGroup
	for i, s := range servers {
		wg.Go(func() {
			tops[i], _, errs[i] = calls.OperatorTop.Call(ctx, s.RPC, rpc.Options{Token: token}, rpc.None{})
		})
	}
	wg.Wait()
	err = rpc.Errorf(rpc.Internal, "No known Consul servers; 'agent info' says why under retry_join_lan")
	for i, top := range tops {
		source := model.TopSource{Name: servers[i].Name}
		if errs[i] == nil {
			err = nil
		} else if source.Error = errs[i].Error(); err != nil && !rpc.Is(err, rpc.Denied) {
			err = errs[i]
		}
		report.Servers = append(report.Servers, source)
		report.Seconds, report.Waiting = max(report.Seconds, top.Seconds), report.Waiting+top.Waiting
		report.Agents, report.Tokens, report.Calls = append(report.Agents, top.Agents...), append(report.Tokens, top.Tokens...), append(report.Calls, top.Calls...)
	}
	report.Agents, report.Tokens, report.Calls = model.Ranked(report.Agents, limit), model.Ranked(report.Tokens, limit), model.Ranked(report.Calls, limit)
	return report, err
}
