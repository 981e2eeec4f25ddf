package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls on prepared queries. Those that name a missing query fail with rpc.NotFound.
var (
	// QuerySet creates a query if its ID is empty, or else replaces one. It returns the ID.
	QuerySet    = rpc.NewWrite[model.PreparedQuery, string]("Query.Set", capability.V1)
	QueryDelete = rpc.NewWrite[string, rpc.None]("Query.Delete", capability.V1)
	QueryGet    = rpc.NewRead[string, *model.PreparedQuery]("Query.Get", capability.V1)
	QueryList   = rpc.NewRead[rpc.None, []*model.PreparedQuery]("Query.List", capability.V1)

	// QueryExplain gives the query that a name resolves to, with its template filled in.
	QueryExplain = rpc.NewRead[ExecuteRequest, *model.PreparedQuery]("Query.Explain", capability.V1)
	// QueryExecute gives the healthy instances, shuffled or nearest first. It never blocks.
	QueryExecute = rpc.NewRead[ExecuteRequest, model.QueryResult]("Query.Execute", capability.V1)
	// QueryExecuteRemote is what a server asks of another datacenter when it fails over.
	QueryExecuteRemote = rpc.NewRead[RemoteQueryRequest, []model.CheckServiceNode]("Query.ExecuteRemote", capability.V1)
)

// ExecuteRequest runs a prepared query.
type ExecuteRequest struct {
	// Query is an ID, a name, or a name that a template matches.
	Query string
	// Limit is the most instances to return, or 0 for all.
	Limit int
	// Near overrides the query's own: a node's name, model.NearAgent or model.NearIP.
	Near string
	// AgentNode and AgentDatacenter identify the agent that took the request.
	AgentNode       string
	AgentDatacenter string
	// SourceIP is the address of the agent's caller.
	SourceIP string
}

// RemoteQueryRequest is a query that another datacenter has already resolved.
type RemoteQueryRequest struct {
	Service model.ServiceQuery
	Limit   int
}
