package kvapi

import (
	"cmp"
	"encoding/json"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// sessionRequest is the body of a session's creation.
type sessionRequest struct {
	Name          string
	Node          string
	Behavior      string
	TTL           string
	LockDelay     *lockDelay
	Checks        checkList
	NodeChecks    checkList
	ServiceChecks []model.SessionServiceCheck
}

// checkList tells an empty or null list, which turns the default check off, from an absent one.
type checkList struct {
	given bool
	ids   []string
}

func (l *checkList) UnmarshalJSON(data []byte) error {
	l.given = true
	return json.Unmarshal(data, &l.ids)
}

// lockDelay is a duration in which, as in Consul, a number below 1000 counts seconds.
type lockDelay time.Duration

func (d *lockDelay) UnmarshalJSON(data []byte) error {
	var parsed model.Duration
	if err := parsed.UnmarshalJSON(data); err != nil {
		return err
	}
	if *d = lockDelay(max(parsed, 0)); *d < 1000 && data[0] != '"' {
		*d *= lockDelay(time.Second)
	}
	return nil
}

func (q sessionRequest) session(localNode string) model.Session {
	s := model.Session{
		Name: q.Name, Node: cmp.Or(q.Node, localNode), Behavior: q.Behavior, TTL: q.TTL, LockDelay: model.DefaultLockDelay,
		NodeChecks: []string{},
	}
	if q.LockDelay != nil {
		s.LockDelay = time.Duration(*q.LockDelay)
	}
	// As in Consul, IDs in Checks add to the default, and only an empty list there turns it off.
	if s.Checks = q.Checks.ids; q.NodeChecks.given {
		s.NodeChecks = append(s.NodeChecks, q.NodeChecks.ids...)
	} else if !q.Checks.given || len(s.Checks) > 0 {
		s.NodeChecks = []string{model.SerfCheckID}
	}
	for _, c := range q.ServiceChecks {
		s.ServiceChecks = append(s.ServiceChecks, model.SessionServiceCheck{ID: c.ID})
	}
	return s
}

func (o Options) createSession(c *httpapi.Call) error {
	var q sessionRequest
	if err := httpapi.Decode(c, &q); err != nil {
		return err
	}
	id, err := calls.SessionCreate.Call(c.Context(), c.RPC, c.Options(), q.session(o.Node))
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, struct{ ID string }{id})
}

func missingSession() error { return httpapi.BadRequest("Missing session") }

func destroySession(c *httpapi.Call) error {
	if c.Rest == "" {
		return missingSession()
	}
	return httpapi.Write(c, calls.SessionDestroy, c.Rest)
}

func renewSession(c *httpapi.Call) error {
	if c.Rest == "" {
		return missingSession()
	}
	s, err := calls.SessionRenew.Call(c.Context(), c.RPC, c.Options(), c.Rest)
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, []*model.Session{s})
}

func sessionInfo(c *httpapi.Call) error {
	if c.Rest == "" {
		return missingSession()
	}
	return httpapi.Read(c, calls.SessionInfo, c.Rest, renderSessions)
}

func sessionsOfNode(c *httpapi.Call) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing node name")
	}
	return httpapi.Read(c, calls.SessionsOfNode, c.Rest, renderSessions)
}

func listSessions(c *httpapi.Call) error {
	return httpapi.Read(c, calls.SessionList, rpc.None{}, renderSessions)
}

func renderSessions(sessions []*model.Session) (httpapi.Reply, error) {
	if sessions == nil {
		sessions = []*model.Session{}
	}
	return httpapi.JSON(sessions)
}
