package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

var (
	// SessionCreate returns the new session's ID.
	SessionCreate = rpc.NewWrite[model.Session, string]("Session.Create", capability.V1)
	// SessionDestroy ends the session with this ID, if there is one.
	SessionDestroy = rpc.NewWrite[string, bool]("Session.Destroy", capability.V1)
	// SessionRenew restarts a session's TTL and returns the session.
	SessionRenew = rpc.NewWrite[string, *model.Session]("Session.Renew", capability.V1)
	// SessionInfo returns the session with this ID, as a list of at most one.
	SessionInfo = rpc.NewRead[string, []*model.Session]("Session.Info", capability.V1)
	// SessionsOfNode returns the sessions of the node with this name.
	SessionsOfNode = rpc.NewRead[string, []*model.Session]("Session.OfNode", capability.V1)
	// SessionList returns every session.
	SessionList = rpc.NewRead[rpc.None, []*model.Session]("Session.List", capability.V1)
)
