package endpoint

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

func (e *queryEndpoint) execute(ctx context.Context, c *dispatch.Context, q calls.ExecuteRequest) (model.QueryResult, error) {
	query, err := resolveQuery(c, q.Query)
	if err == nil && query.Token != "" {
		c, err = e.dispatcher.OnBehalfOf(c, query.Token)
	}
	if err == nil {
		err = expectService(ctx, c, query.Service.Service)
	}
	if err != nil {
		return model.QueryResult{}, err
	}
	result := model.QueryResult{Service: query.Service.Service, DNS: query.DNS, Datacenter: e.Datacenter}
	if result.Nodes = queryInstances(c, &query.Service, e.origin(q, query), q.Limit); len(result.Nodes) > 0 {
		return result, nil
	}
	c.Rest()
	for _, dc := range e.failoverOrder(query.Service.Failover) {
		result.Failovers++
		nodes, err := e.askDatacenter(ctx, dc, c.Options, calls.RemoteQueryRequest{Service: query.Service, Limit: q.Limit})
		if ctx.Err() != nil {
			return result, context.Cause(ctx)
		}
		if err != nil {
			e.Logger.Debug("a prepared query skipped a datacenter", "service", result.Service, "datacenter", dc, "error", err)
			continue
		}
		if result.Nodes, result.Datacenter = nodes, dc; len(nodes) > 0 {
			break
		}
	}
	return result, nil
}

func expectService(ctx context.Context, c *dispatch.Context, service string) error {
	return c.Expect(ctx, instanceRows*state.CountInstances(c.View, service))
}

func (e *queryEndpoint) askDatacenter(ctx context.Context, dc string, caller rpc.Options, q calls.RemoteQueryRequest) ([]model.CheckServiceNode, error) {
	ctx, cancel := context.WithTimeout(ctx, e.FailoverTimeout)
	defer cancel()
	o := rpc.Options{Datacenter: dc, Token: caller.Token, Consistency: caller.Consistency, MaxStale: caller.MaxStale}
	nodes, _, err := calls.QueryExecuteRemote.Call(ctx, e.Remote, o, q)
	return nodes, err
}

// origin says what to sort by. An agent in another datacenter has no place among this one's coordinates.
func (e *queryEndpoint) origin(q calls.ExecuteRequest, query *model.PreparedQuery) calls.Near {
	near, local := cmp.Or(q.Near, query.Service.Near), cmp.Or(q.AgentDatacenter, e.Datacenter) == e.Datacenter
	switch {
	case near == model.NearIP:
		return calls.Near{IP: q.SourceIP}
	case near != model.NearAgent:
		return calls.Near{Node: near}
	case local:
		return calls.Near{Node: q.AgentNode}
	}
	return calls.Near{}
}

// failoverOrder lists the nearest other datacenters and then the named ones, each once, leaving out unknown names.
func (e *queryEndpoint) failoverOrder(f model.QueryFailover) []string {
	if f.NearestN == 0 && len(f.Datacenters) == 0 {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(e.datacenters()), func(dc string) bool { return dc == e.Datacenter })
	order := slices.Clone(others[:min(f.NearestN, len(others))])
	for _, dc := range f.Datacenters {
		if slices.Contains(others, dc) && !slices.Contains(order, dc) {
			order = append(order, dc)
		}
	}
	return order
}

// queryInstances returns at most limit of the instances that s finds here, shuffled and then sorted by near.
func queryInstances(c *dispatch.Context, s *model.ServiceQuery, near calls.Near, limit int) []model.CheckServiceNode {
	floor := calls.NotCritical
	if s.OnlyPassing {
		floor = calls.OnlyPassing
	}
	instances, _ := state.ServiceHealth(c.View, s.Service)
	instances = slices.DeleteFunc(instances, func(in model.CheckServiceNode) bool {
		wrongTag := func(tag string) bool {
			tag, unwanted := strings.CutPrefix(tag, "!")
			return in.Service.HasTag(tag) == unwanted
		}
		return !seesService(c, in.Service.Service) || !seesNode(c, in.Node.Node) ||
			belowFloor(in.Checks, floor, s.IgnoreCheckIDs) || slices.ContainsFunc(s.Tags, wrongTag) ||
			!model.HasMeta(in.Node.Meta, s.NodeMeta) || !model.HasMeta(in.Service.Meta, s.ServiceMeta)
	})
	rand.Shuffle(len(instances), func(i, j int) { instances[i], instances[j] = instances[j], instances[i] })
	sortNear(c, near, instances, nodeOfInstance)
	if limit > 0 && limit < len(instances) {
		return instances[:limit]
	}
	return instances
}
