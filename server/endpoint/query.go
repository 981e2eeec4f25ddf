package endpoint

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/querytemplate"
	"example.com/muster/server/state"
)

// QueryOptions configure prepared queries.
type QueryOptions struct {
	CatalogOptions
	// Remote reaches other datacenters. The default is the dispatcher itself.
	Remote rpc.Caller
	// FailoverTimeout is how long each other datacenter has to answer. The default is 2 s.
	FailoverTimeout time.Duration
	Logger          hclog.Logger
}

type queryEndpoint struct {
	QueryOptions
	dispatcher *dispatch.Dispatcher
}

var errQueryNotFound = rpc.Errorf(rpc.NotFound, "Query not found")

// RegisterQueries registers the calls on prepared queries.
func RegisterQueries(d *dispatch.Dispatcher, o QueryOptions) {
	if o.Remote == nil {
		o.Remote = d
	}
	if o.FailoverTimeout == 0 {
		o.FailoverTimeout = 2 * time.Second
	}
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	e := &queryEndpoint{o, d}
	dispatch.Write(d, calls.QuerySet, dispatch.Check(maySetQuery), querySet)
	dispatch.Write(d, calls.QueryDelete, dispatch.Check(mayChangeQuery), func(ctx context.Context, c *dispatch.Context, id string) (rpc.None, error) {
		return state.QueryDelete.Run(ctx, c.Log, id)
	})
	dispatch.Read(d, calls.QueryList, dispatch.Filtered[rpc.None](), queryList)
	dispatch.Read(d, calls.QueryGet, dispatch.Filtered[string](), func(c *dispatch.Context, id string) (*model.PreparedQuery, uint64, error) {
		return showQuery(c, state.QueryByID(c.View, id))
	})
	dispatch.Read(d, calls.QueryExplain, dispatch.Filtered[calls.ExecuteRequest](), func(c *dispatch.Context, q calls.ExecuteRequest) (*model.PreparedQuery, uint64, error) {
		query, err := resolveQuery(c, q.Query)
		if err != nil {
			return nil, 0, err
		}
		return showQuery(c, query)
	})
	dispatch.Live(d, calls.QueryExecute, dispatch.Filtered[calls.ExecuteRequest](), e.execute)
	dispatch.Live(d, calls.QueryExecuteRemote, dispatch.Filtered[calls.RemoteQueryRequest](),
		func(ctx context.Context, c *dispatch.Context, q calls.RemoteQueryRequest) ([]model.CheckServiceNode, error) {
			if err := expectService(ctx, c, q.Service.Service); err != nil {
				return nil, err
			}
			return queryInstances(c, &q.Service, calls.Near{}, q.Limit), nil
		})
}

// queryIsNamed reports whether query rules govern q. Any other is known only by its ID.
func queryIsNamed(q *model.PreparedQuery) bool { return q.Name != "" || q.IsTemplate() }

func queryWriteNeed(c *dispatch.Context, q *model.PreparedQuery) acl.Need {
	if queryIsNamed(q) {
		return acl.Write(acl.Query, q.Name)
	}
	node := ""
	if s := state.SessionByID(c.View, q.Session); s != nil {
		node = s.Node
	}
	return acl.Write(acl.Session, node)
}

func maySetQuery(c *dispatch.Context, q model.PreparedQuery) error {
	if err := acl.Require(c.Authz, queryWriteNeed(c, &q)); err != nil || q.ID == "" {
		return err
	}
	return mayChangeQuery(c, q.ID)
}

func mayChangeQuery(c *dispatch.Context, id string) error {
	if old := state.QueryByID(c.View, id); old != nil {
		return acl.Require(c.Authz, queryWriteNeed(c, old))
	}
	return fmt.Errorf("Cannot modify non-existent prepared query: '%.64s'", id) //nolint:staticcheck // Consul's text.
}

func querySet(ctx context.Context, c *dispatch.Context, q model.PreparedQuery) (id string, err error) {
	if err := validateQuery(&q); err != nil {
		return "", fmt.Errorf("Invalid prepared query: %w", err) //nolint:staticcheck // Consul's text.
	}
	if q.IsTemplate() {
		if _, err := querytemplate.Render(&q, q.Name); err != nil {
			return "", fmt.Errorf("failed compiling template: %w", err)
		}
	}
	if q.ID == "" {
		if q.ID, err = uuid.GenerateUUID(); err != nil {
			return "", err
		}
	}
	_, err = state.QuerySet.Run(ctx, c.Log, q)
	return q.ID, err
}

//nolint:staticcheck // Consul's texts.
func validateQuery(q *model.PreparedQuery) error {
	switch {
	case !queryIsNamed(q) && q.Session == "":
		return errors.New("Must be bound to a session")
	case len(q.Name) > state.MaxQueryName:
		return fmt.Errorf("the name has %d bytes and the limit is %d", len(q.Name), state.MaxQueryName)
	case q.Token == model.HiddenToken:
		return fmt.Errorf("Bad Token '%s': that is the stand-in for a token you may not see; give the real one or none", q.Token)
	case q.Service.Service == "":
		return errors.New("Must provide a Service name to query")
	case q.Service.Failover.NearestN < 0:
		return fmt.Errorf("Bad NearestN '%d', must be >= 0", q.Service.Failover.NearestN)
	case q.Service.Connect:
		return errors.New("Connect is not supported: Muster has no service mesh")
	}
	if q.DNS.TTL != "" {
		if ttl, err := time.ParseDuration(q.DNS.TTL); err != nil || ttl < 0 {
			return fmt.Errorf("Bad DNS TTL '%.40s': write a duration of 0 or more, such as 10s", q.DNS.TTL)
		}
	}
	return model.ValidateMeta(q.Service.NodeMeta, true)
}

func queryList(c *dispatch.Context, _ rpc.None) ([]*model.PreparedQuery, uint64, error) {
	out := []*model.PreparedQuery{}
	for _, q := range state.Queries(c.View) {
		if managesACLs(c) || (queryIsNamed(q) && c.Sees(acl.Read(acl.Query, q.Name))) {
			out = append(out, redactQuery(c, q))
		}
	}
	return out, state.QueriesIndex(c.View), nil
}

func showQuery(c *dispatch.Context, q *model.PreparedQuery) (*model.PreparedQuery, uint64, error) {
	if q == nil {
		return nil, 0, errQueryNotFound
	}
	if queryIsNamed(q) && !managesACLs(c) {
		if err := acl.Require(c.Authz, acl.Read(acl.Query, q.Name)); err != nil {
			return nil, 0, err
		}
	}
	return redactQuery(c, q), state.QueriesIndex(c.View), nil
}

func managesACLs(c *dispatch.Context) bool { return c.Authz.Allows(acl.Write(acl.ACL, "")) }

func redactQuery(c *dispatch.Context, q *model.PreparedQuery) *model.PreparedQuery {
	if q.Token == "" || managesACLs(c) {
		return q
	}
	redacted := *q
	redacted.Token = model.HiddenToken
	return &redacted
}

// resolveQuery finds a query by ID or name, and fills it in if it is a template.
func resolveQuery(c *dispatch.Context, idOrName string) (*model.PreparedQuery, error) {
	if q := state.QueryByID(c.View, idOrName); q != nil {
		if q.IsTemplate() {
			return nil, errors.New("prepared query templates can only be resolved by name, not by ID")
		}
		return q, nil
	}
	q := state.QueryByName(c.View, idOrName)
	switch {
	case q == nil || idOrName == "" || len(idOrName) > state.MaxQueryName:
		return nil, errQueryNotFound
	case q.IsTemplate():
		return querytemplate.Render(q, idOrName)
	}
	return q, nil
}
