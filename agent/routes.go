package agent

import (
	"slices"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/aclapi"
	"example.com/muster/agent/internal/agentapi"
	"example.com/muster/agent/internal/catalogapi"
	"example.com/muster/agent/internal/events"
	"example.com/muster/agent/internal/kvapi"
	"example.com/muster/agent/internal/metricsapi"
	"example.com/muster/agent/internal/migrateapi"
	"example.com/muster/agent/internal/operatorapi"
	"example.com/muster/agent/internal/overviewapi"
	"example.com/muster/agent/internal/pprofapi"
	"example.com/muster/agent/internal/serviceapi"
	"example.com/muster/agent/internal/snapshotapi"
	"example.com/muster/agent/internal/topapi"
	"example.com/muster/agent/internal/ui"
)

func (a *Agent) newAPI() *httpapi.Handler {
	c := a.config
	return httpapi.New(httpapi.Options{
		RPC: a.rpc, ACL: &resolver{agent: a}, DefaultToken: a.tokens.Default, Logger: a.log.Named("http"), Metrics: a.metrics,
		MaxBody: c.Limits.HTTPMaxBodySize, MaxJSONDepth: c.Limits.JSONMaxDepth, MaxFilterDepth: c.Limits.FilterMaxDepth,
		DefaultWait: c.Query.DefaultTime, MaxWait: c.Query.MaxTime,
	}, a.routes())
}

func (a *Agent) routes() []httpapi.Route {
	c, name := a.config, a.config.Node.Name
	return slices.Concat(
		agentapi.Routes(a.agentAPIOptions()),
		operatorapi.Routes(),
		migrateapi.Routes(),
		topapi.Routes(a.eachServer),
		serviceapi.Routes(a.local),
		catalogapi.Routes(catalogapi.Options{
			NodeName: name, Datacenter: c.Datacenter, TranslateWANAddrs: c.Network.TranslateWANAddrs, DisableCoordinates: c.Gossip.DisableCoordinates,
		}),
		kvapi.Routes(kvapi.Options{Node: name, MaxValueSize: c.Limits.KVMaxValueSize, MaxTxnSize: c.Limits.TxnMaxReqLen}),
		events.Routes(a.events),
		aclapi.Routes(aclapi.Options{Enabled: c.ACL.Enabled || c.AutoConfig.Enabled, Node: name, Tokens: a.tokens}),
		aclapi.AdmissionRoutes(),
		snapshotapi.Routes(snapshotapi.Options{Server: c.Server, Logger: a.log}),
		metricsapi.Routes(metricsapi.Options{Node: name, Metrics: a.metrics}),
		pprofapi.Routes(c.HTTP.EnableDebug),
		overviewapi.Routes(c.ACL.Enabled),
		ui.Routes(c.HTTP.UI),
	)
}
