// Package migrateapi serves /v1/operator/migration, through which `agent migrate` moves Consul's data in.
package migrateapi

import (
	"net/http"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// maxStep leaves room for a value several times Consul's usual limit.
const maxStep = 8 << 20

// Routes returns the routes.
func Routes() []httpapi.Route {
	const path = "/v1/operator/migration"
	server := httpapi.ByServer()
	return []httpapi.Route{
		{Method: http.MethodGet, Path: path, Access: server, Handle: status},
		{Method: http.MethodPut, Path: path, Access: server, Handle: step},
		{Method: http.MethodGet, Path: path + "/copies", Access: server, Handle: read(calls.MigrationCopies)},
		{Method: http.MethodGet, Path: path + "/catalog", Access: server, Handle: read(calls.MigrationCatalog)},
		{Method: http.MethodPut, Path: path + "/index", Access: server, Handle: lift},
	}
}

func status(c *httpapi.Call) error {
	o := c.Options()
	o.Consistency = rpc.Consistent
	s, _, err := calls.MigrationStatus.Call(c.Context(), c.RPC, o, rpc.None{})
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, s)
}

func read[R any](m rpc.Read[rpc.None, R]) func(*httpapi.Call) error {
	return func(c *httpapi.Call) error { return httpapi.Read(c, m, rpc.None{}, httpapi.JSON[R]) }
}

func step(c *httpapi.Call) error {
	var q model.MigrationStep
	if err := httpapi.DecodeLimit(c, maxStep, &q); err != nil {
		return err
	}
	return httpapi.Write(c, calls.MigrationStep, q)
}

func lift(c *httpapi.Call) error {
	index, err := c.Uint("above")
	if err != nil {
		return err
	}
	return httpapi.Write(c, calls.MigrationLift, index)
}
