package agent

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/serf/serf"

	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/fault"
)

func (a *Agent) declareMetrics() {
	a.metrics.SetFilter(metricFilter(a.config))
	perPool := func(name, help string, labels []string, read func(s retryjoin.Status, emit func(float64, ...string))) {
		a.metrics.Gauges("retry_join."+name, help, append([]string{"pool"}, labels...), func(emit telemetry.Emit) {
			for _, j := range a.joiners() {
				read(j.loop.Status(), func(v float64, values ...string) {
					emit(v, append([]string{strings.TrimPrefix(j.name, "retry_join_")}, values...)...)
				})
			}
		})
	}
	perPool("state", "1 for the join loop's present state, and 0 for the others.", []string{"state"}, func(s retryjoin.Status, emit func(float64, ...string)) {
		for _, state := range []retryjoin.State{
			retryjoin.StateDisabled, retryjoin.StateSearching, retryjoin.StateAttesting, retryjoin.StateAwaitingQuorum,
			retryjoin.StateBootstrapping, retryjoin.StateJoined, retryjoin.StateFailed,
		} {
			emit(gauge(s.State == state), string(state))
		}
	})
	perPool("reason", "1 for the present reason. Absent when all is well.", []string{"reason"}, func(s retryjoin.Status, emit func(float64, ...string)) {
		if reason := retryjoin.Diagnose(s).Reason; reason != "" {
			emit(1, string(reason))
		}
	})
	perPool("attempts", "Rounds of look-ups and dials since the start.", nil, func(s retryjoin.Status, emit func(float64, ...string)) {
		emit(float64(s.Attempts))
	})
	perPool("servers_alive", "Live servers in sight.", nil, func(s retryjoin.Status, emit func(float64, ...string)) {
		emit(float64(s.ServersAlive))
	})
	perPool("servers_expected", "Servers that the cluster should have, or 0 if that is not known.", nil, func(s retryjoin.Status, emit func(float64, ...string)) {
		emit(float64(s.ServersExpected))
	})
	perPool("source_failing", "1 if the source's last look-up failed.", []string{"source"}, func(s retryjoin.Status, emit func(float64, ...string)) {
		for i, source := range s.Sources {
			emit(gauge(source.Failure != nil), strconv.Itoa(i+1))
		}
	})
	perPool("lookup_seconds", "How long each source's last look-up took.", []string{"source"}, func(s retryjoin.Status, emit func(float64, ...string)) {
		for i, source := range s.Sources {
			emit(source.Took.Seconds(), strconv.Itoa(i+1))
		}
	})
	a.metrics.Gauge("cluster.has_leader", "1 if this agent knows a leader.", func() float64 { return gauge(a.standing().Leader != "") })
	a.countTroubles("cluster.troubles", "Problems and warnings that the servers report, by reason.", fault.Troubles(), a.node.Troubles)
	a.countTroubles("agent.troubles", "Problems and warnings of this agent alone, by reason.", fault.AgentTroubles(), a.ownTroubles)
	a.metrics.Gauge("gossip.members", "Live members of the LAN pool.", func() float64 { return float64(a.node.LAN().Size()) })
	a.metrics.Gauge("gossip.failed_members", "Members of the LAN pool that went silent without leaving.", func() float64 {
		failed := 0.0
		for _, m := range a.node.LAN().Serf().Members() {
			failed += gauge(m.Status == serf.StatusFailed)
		}
		return failed
	})
	a.declareExpiry()
	if a.server == nil {
		return
	}
	a.declareConsulGauges()
	a.declareBackupMetrics()
	a.metrics.Gauge("server.is_leader", "1 on the leader.", func() float64 { return gauge(a.server.Leading()) })
	a.metrics.Gauges("server.voters", "Raft voters, by whether this server can reach them.", []string{"reach"}, func(emit telemetry.Emit) {
		all, inReach := a.server.Voters()
		emit(float64(inReach), "yes")
		emit(float64(all-inReach), "no")
	})
}

// countTroubles gives each of the codes a series even while it is zero.
func (a *Agent) countTroubles(name, help string, codes []fault.Code, read func() []fault.Fault) {
	a.metrics.Gauges(name, help, []string{"reason"}, func(emit telemetry.Emit) {
		counts := map[fault.Code]float64{}
		for _, code := range codes {
			counts[code] = 0
		}
		for _, f := range read() {
			counts[f.Code]++
		}
		for _, code := range slices.Sorted(maps.Keys(counts)) {
			emit(counts[code], string(code))
		}
	})
}

func gauge(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
