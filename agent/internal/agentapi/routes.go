// Package agentapi is the part of /v1/agent that is about the agent itself and its place in the cluster.
package agentapi

import (
	"context"
	"net/http"

	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/logging"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/version"
)

// Options connect the routes to the agent.
type Options struct {
	Node string
	// WAN is nil where there is no WAN pool.
	LAN, WAN *Pool
	Self     func() Self
	Leave    func() error
	// Reload returns the changed settings that need a restart.
	Reload func() ([]string, error)
	// Parse reads a join string that came through the API.
	Parse func(string) (*retryjoin.Source, error)
	// ForceLeft is told of each node that an operator declares gone.
	ForceLeft func(name string)
	// Doctor examines the agent.
	Doctor func(context.Context) (checklist.Report, error)
	Log    *logging.Logger
}

// Pool is a gossip pool and its join loop.
type Pool struct {
	*gossip.Pool
	Loop     *retryjoin.Loop
	JoinOnce func(context.Context, *retryjoin.Source) (JoinResult, error)
}

// Self is the reply of /v1/agent/self. Nomad needs every field of it to be an object.
type Self struct {
	Config SelfConfig
	// DebugConfig has no fixed shape.
	DebugConfig map[string]any
	Coord       *coordinate.Coordinate `json:",omitempty"`
	Member      Member
	Stats       map[string]map[string]string
	Meta        map[string]string
}

// SelfConfig is the stable part of an agent's settings.
type SelfConfig struct {
	Datacenter        string
	PrimaryDatacenter string
	NodeName          string
	NodeID            string
	Revision          string
	Server            bool
	// Version is the level of Consul's API that this agent matches.
	Version       string
	MusterVersion string
}

// Routes returns the routes.
func Routes(o Options) []httpapi.Route {
	read, write := httpapi.Needs(acl.Read(acl.Agent, o.Node)), httpapi.Needs(acl.Write(acl.Agent, o.Node))
	return []httpapi.Route{
		{Method: http.MethodGet, Path: "/v1/agent/self", Access: read, Handle: func(c *httpapi.Call) error { return httpapi.SendJSON(c, o.Self()) }},
		{Method: http.MethodGet, Path: "/v1/agent/version", Access: read, Handle: sendVersion},
		{Method: http.MethodGet, Path: "/v1/agent/members", Access: httpapi.ByHandler(), Handle: o.members},
		{Method: http.MethodGet, Path: "/v1/agent/retry-join", Access: read, Handle: o.joinStatus},
		{Method: http.MethodGet, Path: "/v1/agent/doctor", Access: read, Handle: o.doctor},
		{Method: http.MethodGet, Path: "/v1/agent/ready", Access: httpapi.Open("load balancers and container checks have no token"), Handle: o.ready},
		{Method: http.MethodGet, Path: "/v1/agent/why", Access: httpapi.Open("an agent that cannot join cannot check a token; it answers only its own machine"), Handle: o.why},
		{Method: http.MethodGet, Path: "/v1/agent/monitor", Access: read, Handle: o.monitor},
		{Method: http.MethodPut, Path: "/v1/agent/join/*", Access: write, Handle: o.join},
		{Method: http.MethodPut, Path: "/v1/agent/leave", Access: write, Handle: func(*httpapi.Call) error { return o.Leave() }},
		{Method: http.MethodPut, Path: "/v1/agent/force-leave/*", Access: httpapi.ByHandler(), Handle: o.forceLeave},
		{Method: http.MethodPut, Path: "/v1/agent/reload", Access: write, Handle: o.reload},
	}
}

func sendVersion(c *httpapi.Call) error {
	return httpapi.SendJSON(c, struct{ SHA, HumanVersion, MusterVersion string }{version.Revision(), version.ConsulAPI, version.Muster})
}

func (o Options) reload(c *httpapi.Call) error {
	needRestart, err := o.Reload()
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, struct{ NeedRestart []string }{append([]string{}, needRestart...)})
}

// doctor answers 200 whatever it finds: the examination itself has worked.
func (o Options) doctor(c *httpapi.Call) error {
	report, err := o.Doctor(c.Context())
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, report)
}

// ready tells a caller with no token nothing but a state and a reason code.
func (o Options) ready(c *httpapi.Call) error {
	s := o.LAN.Loop.Status()
	reply := struct {
		Ready  bool
		State  retryjoin.State
		Reason retryjoin.Reason
	}{s.State == retryjoin.StateJoined && s.Leader != "", s.State, retryjoin.Diagnose(s).Reason}
	if !reply.Ready {
		return httpapi.SendStatus(c, http.StatusServiceUnavailable, reply)
	}
	return httpapi.SendJSON(c, reply)
}
