package agent

import (
	"maps"
	"runtime"
	"strconv"

	"example.com/muster/agent/internal/agentapi"
	"example.com/muster/internal/version"
)

// Info returns what `agent info` prints, by section and key. It needs no leader.
func (a *Agent) Info() map[string]map[string]string {
	checks, ttls, scripts := a.local.Checks(), 0, 0
	for _, c := range checks {
		switch c.Type {
		case "ttl":
			ttls++
		case "script":
			scripts++
		}
	}
	consul := map[string]string{"server": strconv.FormatBool(a.config.Server), "acl": "disabled"}
	if a.aclInForce().Enabled {
		consul["acl"] = "enabled"
	}
	info := map[string]map[string]string{
		"agent": {
			"checks": strconv.Itoa(len(checks)), "check_ttls": strconv.Itoa(ttls), "check_monitors": strconv.Itoa(scripts),
			"services": strconv.Itoa(len(a.local.Services())),
		},
		"build":  {"version": version.Muster, "consul_api": version.ConsulAPI, "revision": version.Revision(), "prerelease": ""},
		"consul": consul,
		"runtime": {
			"os": runtime.GOOS, "arch": runtime.GOARCH, "version": runtime.Version(), "cpu_count": strconv.Itoa(runtime.NumCPU()),
			"max_procs": strconv.Itoa(runtime.GOMAXPROCS(0)), "goroutines": strconv.Itoa(runtime.NumGoroutine()),
		},
		"serf_lan": a.node.LAN().Serf().Stats(),
	}
	for _, j := range a.joiners() {
		info[j.name] = j.loop.Status().Stats()
	}
	info["health"], info["servers"] = a.healthSection(), a.serversSection()
	if a.wan != nil {
		info["serf_wan"] = a.wan.pool.Serf().Stats()
	}
	if a.server == nil {
		consul["known_servers"] = info[a.lan.name]["servers_alive"]
		return info
	}
	own, raft := a.server.Stats()
	maps.Copy(consul, own)
	info["raft"], info["backup"] = raft, a.backupSection()
	return info
}

func (a *Agent) self() agentapi.Self {
	c := a.config
	s := agentapi.Self{
		Config: agentapi.SelfConfig{
			Datacenter: c.Datacenter, PrimaryDatacenter: c.PrimaryDatacenter, NodeName: c.Node.Name, NodeID: a.nodeID, Server: c.Server,
			Version: version.ConsulAPI, MusterVersion: version.Muster, Revision: version.Revision(),
		},
		DebugConfig: a.Config().Redacted(), Member: agentapi.SelfMember(a.node.LAN().Serf().LocalMember()), Stats: a.Info(), Meta: map[string]string{},
	}
	s.Coord, _ = a.node.LAN().Serf().GetCoordinate()
	maps.Copy(s.Meta, a.local.NodeMeta())
	return s
}
