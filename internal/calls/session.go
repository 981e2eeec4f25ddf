package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	// SessionCreate returns the new session's ID.
	SessionCreate rpc.Write[model.Session, string] = "Session.Create"
	// SessionDestroy ends the session with this ID, if there is one.
	SessionDestroy rpc.Write[string, bool] = "Session.Destroy"
	// SessionRenew restarts a session's TTL and returns the session.
	SessionRenew rpc.Write[string, *model.Session] = "Session.Renew"
	// SessionInfo returns the session with this ID, as a list of at most one.
	SessionInfo rpc.Read[string, []*model.Session] = "Session.Info"
	// SessionsOfNode returns the sessions of the node with this name.
	SessionsOfNode rpc.Read[string, []*model.Session] = "Session.OfNode"
	// SessionList returns every session.
	SessionList rpc.Read[rpc.None, []*model.Session] = "Session.List"
)
