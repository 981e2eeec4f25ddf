package aclapi

import (
	"net/http"
	"strings"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

func bootstrap(c *httpapi.Call) error {
	var q calls.ACLBootstrapRequest
	if err := httpapi.Decode(c, &q); err != nil {
		return err
	}
	t, err := calls.ACLBootstrap.Call(c.Context(), c.RPC, c.Options(), q)
	if err != nil {
		return err
	}
	// Clients older than Consul 1.4 read the secret from ID.
	return httpapi.SendJSON(c, struct {
		ID string
		*model.ACLToken
	}{t.SecretID, t})
}

func putToken(c *httpapi.Call) error {
	var body struct {
		model.ACLToken
		ExpirationTTL model.Duration
		Rules         string
	}
	if err := httpapi.Decode(c, &body); err != nil {
		return err
	}
	if id, ok := strings.CutSuffix(c.Rest, "/clone"); ok {
		return httpapi.Write(c, calls.ACLTokenClone, calls.ACLTokenCloneRequest{AccessorID: id, Description: body.Description})
	}
	switch {
	case body.Rules != "":
		return httpapi.BadRequest("Rules cannot be specified for a token; put them in a policy and link to it")
	case c.Rest != "":
		if err := takeID(c, &body.AccessorID); err != nil {
			return err
		}
	}
	return httpapi.Write(c, calls.ACLTokenSet, calls.ACLTokenSetRequest{Token: body.ACLToken, TTL: body.ExpirationTTL, Create: c.Rest == ""})
}

// takeID sets the body's ID to the URL's, which is empty for a create.
func takeID(c *httpapi.Call, id *string) error {
	switch {
	case *id != "" && c.Rest == "":
		return httpapi.BadRequest("Cannot specify the ID when creating; to update, put the ID in the URL")
	case *id != "" && !strings.EqualFold(*id, c.Rest):
		return httpapi.BadRequest("the ID in the URL and the ID in the body do not match")
	}
	*id = c.Rest
	return nil
}

func putPolicy(c *httpapi.Call) error {
	var p model.ACLPolicy
	if err := httpapi.Decode(c, &p); err != nil {
		return err
	}
	if err := takeID(c, &p.ID); err != nil {
		return err
	}
	return httpapi.Write(c, calls.ACLPolicySet, p)
}

func putRole(c *httpapi.Call) error {
	var role model.ACLRole
	if err := httpapi.Decode(c, &role); err != nil {
		return err
	}
	if err := takeID(c, &role.ID); err != nil {
		return err
	}
	return httpapi.Write(c, calls.ACLRoleSet, role)
}

func missingID() error { return httpapi.BadRequest("Missing ID at the end of the URL") }

func remove(m rpc.Write[calls.ACLLookup, bool]) func(*httpapi.Call) error {
	return func(c *httpapi.Call) error {
		switch {
		case c.Rest == "":
			return missingID()
		case strings.Contains(c.Rest, "/"):
			return httpapi.BadRequest("delete by ID, not by name")
		}
		return httpapi.Write(c, m, calls.ACLLookup{ID: c.Rest})
	}
}

func notFound(kind string) (httpapi.Reply, error) {
	body := "Requested " + kind + " does not exist: ACL not found"
	return httpapi.Reply{Status: http.StatusNotFound, ContentType: "text/plain; charset=utf-8", Body: []byte(body)}, nil
}

func readToken(c *httpapi.Call) error {
	q := calls.ACLLookup{ID: c.Rest, Expanded: c.Flag("expanded")}
	if q.ID == "" {
		return missingID()
	}
	return httpapi.Read(c, calls.ACLTokenRead, q, func(t *model.ACLTokenExpanded) (httpapi.Reply, error) {
		switch {
		case t == nil:
			return notFound("token")
		case q.Expanded:
			return httpapi.JSON(t)
		}
		return httpapi.JSON(t.ACLToken)
	})
}

func selfToken(c *httpapi.Call) error {
	return httpapi.Read(c, calls.ACLTokenSelf, rpc.None{}, httpapi.JSON[*model.ACLToken])
}

func readNamed[T any](m rpc.Read[calls.ACLLookup, *T], kind string) func(*httpapi.Call) error {
	return func(c *httpapi.Call) error {
		q := calls.ACLLookup{ID: c.Rest}
		if name, ok := strings.CutPrefix(c.Rest, "name/"); ok {
			q = calls.ACLLookup{Name: name}
		}
		if q == (calls.ACLLookup{}) {
			return missingID()
		}
		return httpapi.Read(c, m, q, found[T](kind))
	}
}

func found[T any](kind string) func(*T) (httpapi.Reply, error) {
	return func(object *T) (httpapi.Reply, error) {
		if object == nil {
			return notFound(kind)
		}
		return httpapi.JSON(object)
	}
}

func list[T any](objects []T) (httpapi.Reply, error) {
	if objects == nil {
		objects = []T{}
	}
	return httpapi.JSON(objects)
}

func listTokens(c *httpapi.Call) error {
	q := calls.ACLListRequest{
		Policy: c.Query.Get("policy"), Role: c.Query.Get("role"),
		ServiceName: c.Query.Get("servicename"), AuthMethod: c.Query.Get("authmethod"),
	}
	return httpapi.Read(c, calls.ACLTokenList, q, list[*model.ACLToken])
}

func listPolicies(c *httpapi.Call) error {
	return httpapi.Read(c, calls.ACLPolicyList, rpc.None{}, list[*model.ACLPolicy])
}

func listRoles(c *httpapi.Call) error {
	return httpapi.Read(c, calls.ACLRoleList, calls.ACLListRequest{Policy: c.Query.Get("policy")}, list[*model.ACLRole])
}
