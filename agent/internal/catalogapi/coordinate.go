package catalogapi

import (
	"net/http"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

func (o Options) coordinateRoutes() []httpapi.Route {
	routes := []httpapi.Route{
		o.route(http.MethodPut, "/v1/coordinate/update", updateCoordinate),
		o.route(http.MethodGet, "/v1/coordinate/datacenters", datacenterCoordinates),
		o.route(http.MethodGet, "/v1/coordinate/nodes", func(c *httpapi.Call) error {
			return httpapi.Read(c, calls.CoordinateNodes, rpc.None{}, httpapi.JSON)
		}),
		o.named("/v1/coordinate/node/*", "node name", func(c *httpapi.Call) error {
			return httpapi.Read(c, calls.CoordinateNode, c.Rest, func(found *model.NodeCoordinate) (httpapi.Reply, error) {
				if found == nil {
					return httpapi.Reply{Status: http.StatusNotFound}, nil
				}
				return httpapi.JSON([]*model.NodeCoordinate{found})
			})
		}),
	}
	if o.DisableCoordinates {
		for i := range routes {
			routes[i].Handle = func(*httpapi.Call) error {
				return httpapi.Errorf(http.StatusUnauthorized, "Coordinate support disabled")
			}
		}
	}
	return routes
}

func updateCoordinate(c *httpapi.Call) error {
	var q model.NodeCoordinate
	if err := httpapi.Decode(c, &q); err != nil {
		return err
	}
	_, err := calls.CoordinateUpdate.Call(c.Context(), c.RPC, c.Options(), q)
	return err
}

// datacenterCoordinates asks any server, since each knows the WAN pool from its own gossip.
func datacenterCoordinates(c *httpapi.Call) error {
	all, _, err := calls.CoordinateDatacenters.Call(c.Context(), c.RPC, rpc.Options{Token: c.Token, Consistency: rpc.Stale}, rpc.None{})
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, all)
}
