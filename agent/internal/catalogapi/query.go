package catalogapi

import (
	"math"
	"net/http"
	"strings"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

func (o Options) queryRoutes() []httpapi.Route {
	return []httpapi.Route{
		o.route(http.MethodGet, "/v1/query", func(c *httpapi.Call) error {
			return httpapi.Read(c, calls.QueryList, rpc.None{}, httpapi.JSON)
		}),
		o.route(http.MethodPost, "/v1/query", createQuery),
		o.named("/v1/query/*", "query ID", o.readQuery),
		o.route(http.MethodPut, "/v1/query/*", updateQuery),
		o.route(http.MethodDelete, "/v1/query/*", func(c *httpapi.Call) error {
			_, err := calls.QueryDelete.Call(c.Context(), c.RPC, c.Options(), c.Rest)
			return err
		}),
	}
}

func decodeQuery(c *httpapi.Call) (model.PreparedQuery, error) {
	type failover struct {
		model.QueryFailover
		Targets []struct{}
	}
	var in struct {
		model.PreparedQuery
		Service struct {
			model.ServiceQuery
			Failover            failover
			Peer, SamenessGroup string
		}
	}
	err := httpapi.Decode(c, &in)
	if s := in.Service; err == nil && (len(s.Failover.Targets) > 0 || s.Peer != "" || s.SamenessGroup != "") {
		err = httpapi.BadRequest("Muster has no Failover.Targets, Peer or SamenessGroup; list other datacenters in Failover.Datacenters")
	}
	q := in.PreparedQuery
	q.Service = in.Service.ServiceQuery
	q.Service.Failover = in.Service.Failover.QueryFailover
	return q, err
}

func createQuery(c *httpapi.Call) error {
	q, err := decodeQuery(c)
	if err != nil {
		return err
	}
	if q.ID != "" {
		return httpapi.Errorf(http.StatusInternalServerError, "ID must be empty when creating a new prepared query")
	}
	id, err := calls.QuerySet.Call(c.Context(), c.RPC, c.Options(), q)
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, struct{ ID string }{id})
}

func updateQuery(c *httpapi.Call) error {
	q, err := decodeQuery(c)
	if err != nil {
		return err
	}
	if q.ID = c.Rest; q.ID == "" {
		return httpapi.BadRequest("Missing query ID")
	}
	_, err = calls.QuerySet.Call(c.Context(), c.RPC, c.Options(), q)
	return err
}

func (o Options) readQuery(c *httpapi.Call) error {
	if name, ok := strings.CutSuffix(c.Rest, "/execute"); ok {
		return o.executeQuery(c, name)
	}
	if name, ok := strings.CutSuffix(c.Rest, "/explain"); ok {
		return httpapi.Read(c, calls.QueryExplain, calls.ExecuteRequest{Query: name}, func(q *model.PreparedQuery) (httpapi.Reply, error) {
			return httpapi.JSON(struct{ Query *model.PreparedQuery }{q})
		})
	}
	return httpapi.Read(c, calls.QueryGet, c.Rest, func(q *model.PreparedQuery) (httpapi.Reply, error) {
		return httpapi.JSON([]*model.PreparedQuery{q})
	})
}

func (o Options) executeQuery(c *httpapi.Call, name string) error {
	limit, err := c.Uint("limit")
	if err != nil {
		return err
	}
	if c.Flag("connect") {
		return httpapi.Errorf(http.StatusNotImplemented, "Muster has no service mesh; leave out ?connect")
	}
	q := calls.ExecuteRequest{
		Query: name, Limit: int(min(limit, math.MaxInt32)), Near: c.Query.Get("near"),
		AgentNode: o.NodeName, AgentDatacenter: o.Datacenter, SourceIP: sourceIP(c.Request),
	}
	return httpapi.Read(c, calls.QueryExecute, q, func(r model.QueryResult) (httpapi.Reply, error) {
		if o.translates(r.Datacenter) {
			r.Nodes = forWAN(r.Nodes)
		}
		return httpapi.JSON(r)
	})
}
