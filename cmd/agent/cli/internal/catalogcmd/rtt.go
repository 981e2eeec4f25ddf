package catalogcmd

import (
	"context"
	"flag"
	"fmt"
	"strings"

	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func rttCommand() command.Command {
	return command.Command{
		Name: "rtt", Args: "NODE [NODE]", Summary: "Estimate the round-trip time between two nodes",
		Help:  "The second node defaults to the agent's own. With -wan, name servers as NODE.DATACENTER.",
		Setup: setupRTT,
	}
}

func setupRTT(fs *flag.FlagSet) command.Action {
	wan := fs.Bool("wan", false, "use the servers' WAN coordinates")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, names []string) error {
		if err := command.WantArgs(names, 1, 2); err != nil {
			return err
		}
		if len(names) == 1 {
			own, err := rttOwnName(ctx, api, *wan)
			if err != nil {
				return err
			}
			names = append(names, own)
		}
		pool, fetch := "LAN", rttLANCoordinate
		if *wan {
			pool, fetch = "WAN", rttWANCoordinate
		}
		var ends [2]*coordinate.Coordinate
		for i, name := range names {
			var err error
			if ends[i], err = fetch(ctx, api, name); err != nil {
				return err
			}
			if ends[i] == nil {
				//nolint:staticcheck // Consul's text.
				return fmt.Errorf("Could not find a coordinate for node %q; check the name, or wait a few seconds if it has just joined", name)
			}
		}
		if !ends[0].IsCompatibleWith(ends[1]) {
			return fmt.Errorf("the coordinates of %q and %q have different dimensions", names[0], names[1])
		}
		_, err := fmt.Fprintf(env.Stdout, "Estimated %s <-> %s rtt: %.3f ms (using %s coordinates)\n",
			names[0], names[1], ends[0].DistanceTo(ends[1]).Seconds()*1000, pool)
		return err
	})
}

func rttOwnName(ctx context.Context, api *apiclient.Client, wan bool) (string, error) {
	self, err := apiclient.Get[struct {
		Config struct{ NodeName, Datacenter string }
	}](ctx, api, "/v1/agent/self", nil)
	if wan {
		return self.Config.NodeName + "." + self.Config.Datacenter, err
	}
	return self.Config.NodeName, err
}

func rttLANCoordinate(ctx context.Context, api *apiclient.Client, name string) (*coordinate.Coordinate, error) {
	found, err := apiclient.Get[[]model.NodeCoordinate](ctx, api, "/v1/coordinate/node/"+name, nil)
	switch {
	case apiclient.IsStatus(err, 404):
		return nil, nil
	case len(found) == 0:
		return nil, err
	}
	return found[0].Coord, nil
}

func rttWANCoordinate(ctx context.Context, api *apiclient.Client, name string) (*coordinate.Coordinate, error) {
	if !strings.Contains(name, ".") {
		return nil, command.UsageError("with -wan, name a server as NODE.DATACENTER")
	}
	all, err := apiclient.Get[[]model.DatacenterCoordinates](ctx, api, "/v1/coordinate/datacenters", nil)
	for _, dc := range all {
		for _, c := range dc.Coordinates {
			if strings.EqualFold(c.Node+"."+dc.Datacenter, name) {
				return c.Coord, nil
			}
		}
	}
	return nil, err
}
