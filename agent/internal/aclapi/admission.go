package aclapi

import (
	"net/http"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// AdmissionRoutes returns the routes for join tokens and admitted nodes. They work with ACLs off too.
func AdmissionRoutes() []httpapi.Route {
	server := httpapi.ByServer()
	return []httpapi.Route{
		{Method: http.MethodPut, Path: "/v1/operator/join-token", Access: server, Handle: createJoinToken},
		{Method: http.MethodGet, Path: "/v1/operator/join-tokens", Access: server, Handle: listAll[model.JoinToken](calls.JoinTokenList)},
		{Method: http.MethodDelete, Path: "/v1/operator/join-token/*", Access: server, Handle: removeNamed(calls.JoinTokenDelete)},
		{Method: http.MethodGet, Path: "/v1/operator/admissions", Access: server, Handle: listAll[model.Admission](calls.AdmissionList)},
		{Method: http.MethodDelete, Path: "/v1/operator/admission/*", Access: server, Handle: removeNamed(calls.AdmissionRevoke)},
	}
}

func createJoinToken(c *httpapi.Call) error {
	var q calls.JoinTokenRequest
	if err := httpapi.Decode(c, &q); err != nil {
		return err
	}
	return httpapi.Write(c, calls.JoinTokenCreate, q)
}

func listAll[T any](m rpc.Read[rpc.None, []T]) func(*httpapi.Call) error {
	return func(c *httpapi.Call) error {
		return httpapi.Read(c, m, rpc.None{}, func(list []T) (httpapi.Reply, error) { return httpapi.JSON(append([]T{}, list...)) })
	}
}

func removeNamed(m rpc.Write[string, bool]) func(*httpapi.Call) error {
	return func(c *httpapi.Call) error { return httpapi.Write(c, m, c.Rest) }
}
