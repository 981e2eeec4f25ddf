package integration

import (
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/model"
)

func TestAutopilotStateAndUsage(t *testing.T) {
	t.Parallel()
	servers := harness.New(t).Servers(3, `node_meta { rack = "r1" }`)
	harness.StartReady(servers...)
	leader, followers := harness.Leader(servers...)
	asked, lost := followers[0], followers[1]
	wantMetrics := func(n *harness.Node, healthy, tolerance string) {
		t.Helper()
		harness.Eventually(t, "autopilot's metrics", func() error {
			got := regexp.MustCompile(`(?m)^consul_autopilot_.*`).FindAllString(n.HTTP("GET", "/v1/agent/metrics?format=prometheus", "").Body, -1)
			return harness.Expect(cmp.Equal(got, []string{"consul_autopilot_failure_tolerance " + tolerance, "consul_autopilot_healthy " + healthy}), "%q", got)
		})
	}
	harness.Eventually(t, "a healthy state, in Consul's client", func() error {
		st, err := asked.API().Operator().AutopilotState(nil)
		if err != nil {
			return err
		}
		first := st.Servers[st.Leader]
		return harness.Expect(st.Healthy && st.FailureTolerance == 1 && len(st.Voters) == 3 && first.Status == api.AutopilotServerLeader &&
			first.Address == leader.Addr(8300) && first.Meta["rack"] == "r1", "%+v", st)
	})
	wantMetrics(leader, "1", "1")
	wantMetrics(asked, "1", "1")

	leader.Put("k", "v")
	for _, id := range []string{"web1", "web2"} {
		leader.HTTP("PUT", "/v1/catalog/register", `{"Node":"ext","Address":"192.0.2.1","Service":{"ID":"`+id+`","Service":"web","Tags":["a","b"]}}`)
	}
	harness.Eventually(t, "the usage, in Consul's client", func() error {
		usage, _, err := asked.API().Operator().Usage(&api.QueryOptions{Global: true})
		want := &api.Usage{Usage: map[string]api.ServiceUsage{"dc1": {
			Nodes: 4, Services: 2, ServiceInstances: 5, BillableServiceInstances: 2, ConnectServiceInstances: map[string]int{},
		}}}
		return harness.Expect(cmp.Equal(usage, want), "%+v, %v", usage, err)
	})
	if out := asked.CLI("operator", "usage", "instances"); !regexp.MustCompile(`\ndc1 +4 +2 +5 +2 +1 +0\n`).MatchString(out) {
		t.Errorf("the usage is printed as:\n%s", out)
	}

	lost.Kill()
	harness.Eventually(t, "the lost server", func() error {
		st, err := harness.Get[model.AutopilotState](asked, "/v1/operator/autopilot/state")
		ok := err == nil && !st.Healthy && st.FailureTolerance == 0 && len(st.Servers) == 3
		for _, s := range st.Servers {
			alive := s.Name != lost.Name
			ok = ok && s.Healthy == alive && (s.Lag != nil) == alive && (s.Disk != model.DiskUnknown) == alive && (s.Version != "" || !alive)
		}
		return harness.Expect(ok, "%+v, %v", st, err)
	})
	if out := asked.CLI("operator", "autopilot", "state"); !regexp.MustCompile(`(?s)Healthy: +false.*\n` + lost.Name + ` [^\n]* voter +false [^\n]* unknown\n`).MatchString(out) {
		t.Errorf("the state is printed as:\n%s", out)
	}
	wantMetrics(leader, "0", "0")
	wantMetrics(asked, "0", "0")
}

func TestUsageCountsEveryDatacenterOrSaysWhichItCannot(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const hold = `performance { rpc_hold_timeout = "100ms" }`
	here := c.Server("s1", 1, hold)
	there := c.Server("s2", 1, hold, `datacenter = "dc2"`, "retry_join_wan = "+harness.List(here.IP.String()))
	harness.StartReady(here, there)
	there.Put("k", "v")
	harness.Eventually(t, "both datacenters", func() error {
		reply, err := harness.Get[struct{ Usage map[string]model.Census }](here, "/v1/operator/usage?global")
		return harness.Expect(len(reply.Usage) == 2 && reply.Usage["dc1"].KVEntries == 0 && reply.Usage["dc2"].KVEntries == 1, "%+v, %v", reply, err)
	})
	there.Kill()
	harness.Contains(t, here.TryCLI("operator", "usage", "instances", "-all-datacenters").Stderr, "datacenter dc2 cannot be counted")
}
