package endpoint

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// SessionOptions configure sessions.
type SessionOptions struct {
	// MinTTL is session_ttl_min. Zero takes the default.
	MinTTL time.Duration
	// Renew restarts a session's TTL, and reports false if it has already run out. It is required.
	Renew func(id string) bool
}

// RegisterSessions adds the session calls.
func RegisterSessions(d *dispatch.Dispatcher, o SessionOptions) {
	ownsNode := dispatch.Check(func(c *dispatch.Context, s model.Session) error {
		return acl.Require(c.Authz, acl.Write(acl.Session, sessionNode(c, s)))
	})
	dispatch.Write(d, calls.SessionCreate, ownsNode, o.create)

	// Ending or renewing a session that does not exist changes nothing, so it needs no permission.
	ownsSession := dispatch.Check(func(c *dispatch.Context, id string) error {
		if s := state.SessionByID(c.View, id); s != nil {
			return acl.Require(c.Authz, acl.Write(acl.Session, s.Node))
		}
		return nil
	})
	dispatch.Write(d, calls.SessionDestroy, ownsSession, func(ctx context.Context, c *dispatch.Context, id string) (bool, error) {
		if state.SessionByID(c.View, id) == nil {
			return true, nil
		}
		_, err := state.SessionsEnd.Run(ctx, c.Log, []string{id})
		return true, err
	})
	dispatch.Write(d, calls.SessionRenew, ownsSession, func(_ context.Context, c *dispatch.Context, id string) (*model.Session, error) {
		s := state.SessionByID(c.View, id)
		if s == nil || !o.Renew(s.ID) {
			return nil, rpc.Errorf(rpc.NotFound, "Session id '%.64s' not found", id)
		}
		return s, nil
	})

	dispatch.Read(d, calls.SessionInfo, dispatch.Filtered[string](), func(c *dispatch.Context, id string) ([]*model.Session, uint64, error) {
		sessions, index := state.SessionInfo(c.View, id)
		return visibleSessions(c, sessions), index, nil
	})
	dispatch.Read(d, calls.SessionsOfNode, dispatch.Filtered[string](), func(c *dispatch.Context, node string) ([]*model.Session, uint64, error) {
		sessions, index := state.SessionsOfNode(c.View, node)
		return visibleSessions(c, sessions), index, nil
	})
	dispatch.Read(d, calls.SessionList, dispatch.Filtered[rpc.None](), func(c *dispatch.Context, _ rpc.None) ([]*model.Session, uint64, error) {
		sessions, index := state.Sessions(c.View)
		return visibleSessions(c, sessions), index, nil
	})
}

// sessionNode gives the catalog's spelling of a session's node, because rules heed letter case and look-ups do not.
func sessionNode(c *dispatch.Context, s model.Session) string {
	if n := state.NodeByName(c.View, s.Node); n != nil {
		return n.Node
	}
	return s.Node
}

func visibleSessions(c *dispatch.Context, sessions []*model.Session) []*model.Session {
	return slices.DeleteFunc(sessions, func(s *model.Session) bool { return !c.Sees(acl.Read(acl.Session, s.Node)) })
}

func (o SessionOptions) create(ctx context.Context, c *dispatch.Context, s model.Session) (id string, err error) {
	s.Node, s.Behavior = sessionNode(c, s), cmp.Or(s.Behavior, model.SessionRelease)
	if err := o.validate(s); err != nil {
		return "", err
	}
	if s.ID, err = uuid.GenerateUUID(); err != nil {
		return "", err
	}
	_, err = state.SessionCreate.Run(ctx, c.Log, s)
	return s.ID, err
}

// validate keeps Consul's texts and its status 500, both of which Patroni matches.
func (o SessionOptions) validate(s model.Session) error {
	if s.Behavior != model.SessionRelease && s.Behavior != model.SessionDelete {
		return rpc.Errorf(rpc.Internal, "Invalid Behavior setting '%.40s'", s.Behavior)
	}
	if s.TTL == "" {
		return nil
	}
	ttl, err := time.ParseDuration(s.TTL)
	if err != nil {
		return rpc.Errorf(rpc.Internal, "Session TTL '%.40s' invalid: write a number and a unit, such as 30s", s.TTL)
	}
	if least := cmp.Or(o.MinTTL, model.DefaultSessionMinTTL); ttl != 0 && (ttl < least || ttl > model.SessionMaxTTL) {
		return rpc.Errorf(rpc.Internal, "Invalid Session TTL '%d', must be between [%v=%v]", ttl, least, model.SessionMaxTTL)
	}
	return nil
}
