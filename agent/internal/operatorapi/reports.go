package operatorapi

import (
	"fmt"

	"golang.org/x/sync/errgroup"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// autopilotState answers 200 for an unhealthy cluster too, since Consul's Go client takes nothing else.
func autopilotState(c *httpapi.Call) error {
	st, _, err := calls.AutopilotState.Call(c.Context(), c.RPC, c.Options(), rpc.None{})
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, st)
}

// datacenterUsage has Consul's counts of mesh proxies, of which there are none.
type datacenterUsage struct {
	model.Census
	ConnectServiceInstances struct{}
}

func usage(c *httpapi.Call) error {
	o, err := c.ReadOptions()
	if err != nil {
		return err
	}
	here, meta, err := calls.OperatorUsage.Call(c.Context(), c.RPC, o, rpc.None{})
	if err != nil {
		return err
	}
	all := []model.DatacenterCensus{here}
	if c.Flag("global") {
		if all, err = usageEverywhere(c, o); err != nil {
			return err
		}
	}
	reply := struct{ Usage map[string]datacenterUsage }{map[string]datacenterUsage{}}
	for _, d := range all {
		reply.Usage[d.Datacenter] = datacenterUsage{Census: d.Census}
	}
	c.SetMeta(o, meta)
	return httpapi.SendJSON(c, reply)
}

// usageEverywhere fails if any datacenter does: a total that leaves one out would look like a true one.
func usageEverywhere(c *httpapi.Call, o rpc.Options) ([]model.DatacenterCensus, error) {
	const atOnce = 8
	names, err := calls.CatalogDatacenters.Call(c.Context(), c.RPC, rpc.None{})
	if err != nil {
		return nil, err
	}
	all := make([]model.DatacenterCensus, len(names))
	g, ctx := errgroup.WithContext(c.Context())
	g.SetLimit(atOnce)
	for i, name := range names {
		g.Go(func() (err error) {
			there := rpc.Options{Datacenter: name, Token: o.Token, Consistency: o.Consistency, MaxStale: o.MaxStale}
			if all[i], _, err = calls.OperatorUsage.Call(ctx, c.RPC, there, rpc.None{}); err != nil {
				return fmt.Errorf("datacenter %s cannot be counted: %w; ask the others one at a time with ?dc=", name, err)
			}
			return nil
		})
	}
	return all, g.Wait()
}
