package integration

import (
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

func TestOneDatacenterFormsAndRecoversWithNoFalseReports(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	servers := c.Servers(3)
	client := c.Client("c1", servers)
	client.Launch()
	first := servers[0].Start()
	client.WaitJoin("servers_alive", "1")
	harness.Contains(t, first.WaitJoin("reason", "quorum_short")["detail"], "1 of 3 servers")

	harness.StartReady(servers[1:]...)
	for _, s := range servers {
		harness.Eventually(t, s.Name+": the WAN pool", func() error {
			size := s.Info()["retry_join_wan"]["servers_alive"]
			return harness.Expect(size == "3", "it has %s servers", size)
		})
	}
	// What a server remembers of the WAN pool takes effect at its next start, if not before.
	first.Stop()
	harness.StartReady(first)
	for _, s := range servers {
		if wan := s.Info()["retry_join_wan"]; wan["state"] != "disabled" || wan["attempts"] != "0" || wan["reason"] != "" {
			t.Errorf("%s seeks another datacenter: %q", s.Name, wan)
		}
	}

	client.WaitVoters(servers...)
	servers[1].Kill()
	servers[2].Kill()
	first.Kill()
	client.WaitJoin("state", "searching")
	first.CLI("recover", "-data-dir="+first.DataDir, "-yes")
	before := len(client.Log())
	harness.StartReady(first)
	client.Put("key", "value")
	if log := first.Log() + client.Log()[before:]; strings.Contains(log, "no_servers") {
		t.Errorf("a server was taken for none:\n%s", log)
	}
}
