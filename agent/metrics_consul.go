package agent

import (
	"context"
	"os"
	"strings"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
)

// The metrics in this file have Consul's names and meanings, so that alerts written for it keep working.

// callCounts are about the calls that this agent makes.
type callCounts struct{ made, exceeded, failed telemetry.Tally }

func newCallCounts(r *telemetry.Registry, server bool) callCounts {
	c := callCounts{
		made:     r.Tally("client.rpc", "Calls that this agent has made."),
		exceeded: r.Tally("client.rpc.exceeded", "Calls that limits.rpc_rate refused."),
	}
	failed := r.Tally("client.rpc.failed", "Calls of a client agent that ended in an error.")
	if !server {
		c.failed = failed
	}
	return c
}

// callTimers time calls, by their names, on the server that carries them out.
func callTimers(r *telemetry.Registry) map[string]telemetry.Timer {
	timers := map[string]telemetry.Timer{}
	for method, name := range map[string]string{
		calls.KVApply.Name(): "kvs.apply", calls.TxnApply.Name(): "txn.apply", calls.TxnRead.Name(): "txn.read",
		calls.CatalogRegister.Name(): "catalog.register", calls.CatalogDeregister.Name(): "catalog.deregister",
		calls.SessionCreate.Name(): "session.apply", calls.SessionDestroy.Name(): "session.apply", calls.SessionRenew.Name(): "session.renew",
		calls.QuerySet.Name(): "prepared-query.apply", calls.QueryDelete.Name(): "prepared-query.apply", calls.QueryExecute.Name(): "prepared-query.execute",
	} {
		timers[method] = r.Timer(name, "Milliseconds that this server took for "+name+".")
	}
	return timers
}

func (a *Agent) declareConsulGauges() {
	r, datacenter := a.metrics, a.config.Datacenter
	r.Gauge("server.isLeader", "1 on the leader.", func() float64 { return gauge(a.server.Leading()) })
	r.Gauge("rpc.queries_blocking", "Reads that are waiting here for a change.", func() float64 { return float64(a.server.BlockedReads()) })
	r.Gauge("autopilot.healthy", "1 if every server is healthy.", func() float64 {
		healthy, _ := a.server.Verdict()
		return gauge(healthy)
	})
	r.Gauge("autopilot.failure_tolerance", "Voters that may fail before writes stop.", func() float64 {
		_, tolerance := a.server.Verdict()
		return float64(tolerance)
	})
	r.Gauge("raft.last_index", "The end of this server's log.", func() float64 {
		last, _ := a.server.Indexes()
		return float64(last)
	})
	r.Gauge("raft.applied_index", "How far this server has applied its log.", func() float64 {
		_, applied := a.server.Indexes()
		return float64(applied)
	})
	count := func(name, help string, read func() int) {
		r.Gauges(name, help, []string{"datacenter"}, func(emit telemetry.Emit) { emit(float64(read()), datacenter) })
	}
	count("members.servers", "Live servers.", func() int { return a.countMembers(true) })
	count("members.clients", "Live clients.", func() int { return a.countMembers(false) })
	census := func(name, help string, pick func(model.Census) int) {
		count("state."+name, help, func() int { return pick(a.server.Census()) })
	}
	census("nodes", "Nodes in the catalog.", func(c model.Census) int { return c.Nodes })
	census("services", "Names of services in the catalog.", func(c model.Census) int { return c.Services })
	census("service_instances", "Instances in the catalog.", func(c model.Census) int { return c.ServiceInstances })
	census("billable_service_instances", "Instances of every service but consul.", func(c model.Census) int { return c.BillableServiceInstances })
	census("kv_entries", "Keys.", func(c model.Census) int { return c.KVEntries })
	census("sessions", "Sessions.", func(c model.Census) int { return c.Sessions })
}

func (a *Agent) countMembers(servers bool) (n int) {
	for _, m := range a.node.LAN().Members() {
		if m.Live() && m.Server == servers {
			n++
		}
	}
	return n
}

func metricFilter(c *config.Config) telemetry.Filter {
	f := telemetry.Filter{BlockOthers: !c.MetricSinks.FilterDefault}
	for _, rule := range c.MetricSinks.PrefixFilter {
		if prefix, allow := strings.CutPrefix(rule, "+"); allow {
			f.Allow = append(f.Allow, prefix)
		} else {
			f.Block = append(f.Block, strings.TrimPrefix(rule, "-"))
		}
	}
	return f
}

func (a *Agent) startSinks(context.Context) error {
	c := a.config.MetricSinks
	if c.Statsd == "" && c.Statsite == "" && c.DogStatsD == "" {
		return nil
	}
	s := telemetry.Sinks{Statsd: c.Statsd, Statsite: c.Statsite, DogStatsD: c.DogStatsD, DogStatsDTags: c.DogStatsDTags, Logger: a.log.Named("telemetry")}
	if !c.DisableHostname {
		// With no name, gauges go without one.
		s.Hostname, _ = os.Hostname()
	}
	a.member.run(func(ctx context.Context) error { return a.metrics.Push(ctx, s) })
	return nil
}
