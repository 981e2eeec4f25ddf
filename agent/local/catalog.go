package local

import (
	"context"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// aliasWait bounds how long an alias misses the arrival or departure of a
// service that has no checks, which changes none of its node's checks.
const aliasWait = time.Minute

// NewCatalog returns the Catalog of the servers behind caller.
func NewCatalog(caller rpc.Caller) Catalog { return rpcCatalog{caller} }

type rpcCatalog struct{ caller rpc.Caller }

func (c rpcCatalog) Register(ctx context.Context, token string, req *model.RegisterRequest) error {
	_, err := calls.CatalogRegister.Call(ctx, c.caller, rpc.Options{Token: token}, *req)
	return writeError(ctx, err)
}

func (c rpcCatalog) Deregister(ctx context.Context, token string, req *model.DeregisterRequest) error {
	_, err := calls.CatalogDeregister.Call(ctx, c.caller, rpc.Options{Token: token}, *req)
	return writeError(ctx, err)
}

func (c rpcCatalog) NodeServices(ctx context.Context, token, node string) (*model.NodeServices, error) {
	services, _, err := calls.CatalogNodeServices.Call(ctx, c.caller, rpc.Options{Token: token}, calls.NodeRequest{Node: node})
	return services, readError(err)
}

func (c rpcCatalog) NodeChecks(ctx context.Context, token, node string, minIndex uint64) ([]*model.HealthCheck, uint64, error) {
	opts := rpc.Options{Token: token, MinIndex: minIndex, MaxWait: aliasWait}
	found, meta, err := calls.HealthNodeChecks.Call(ctx, c.caller, opts, calls.NodeRequest{Node: node})
	return found, meta.Index, readError(err)
}

func readError(err error) error {
	if rpc.Is(err, rpc.Denied) {
		return refuse(ErrRefused, "%v", err)
	}
	return err
}

func writeError(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	switch rpc.CodeOf(err) {
	case rpc.NoLeader, rpc.Unreachable, rpc.Interrupted, rpc.RateLimited, rpc.LeaderLimited:
		return err
	default:
		return refuse(ErrRefused, "%v", err)
	}
}
