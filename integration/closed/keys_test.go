package closed

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// keyed forms a cluster whose servers have both the secret and an encrypt setting, and returns what takes that away from one.
func keyed(t *testing.T, size int, key string, hcl ...string) (c *cluster, dropEncrypt func(*harness.Node)) {
	t.Helper()
	encrypt := fmt.Sprintf("encrypt = %q", key)
	c = form(t, size, append(hcl, encrypt)...)
	return c, func(s *harness.Node) {
		s.Stop()
		s.HCL = slices.DeleteFunc(slices.Clone(s.HCL), func(line string) bool { return line == encrypt })
		s.Start().WaitReady()
	}
}

func TestAServerKeepsTheGossipKeyWhenEncryptIsTakenAway(t *testing.T) {
	for name, tc := range map[string]struct {
		size   int
		rotate bool
		hcl    []string
	}{
		"alone":                {size: 1},
		"alone, once rotated":  {size: 1, rotate: true},
		"with no keyring file": {size: 3, hcl: []string{"disable_keyring_file = true"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			key := cli(t, "keygen")
			c, dropEncrypt := keyed(t, tc.size, key, tc.hcl...)
			if old := key; tc.rotate {
				key = cli(t, "keygen")
				rotate(t, c.servers[0], old, key)
			}
			// The last round restarts a server that has already done without the setting.
			for _, s := range append(c.servers, c.servers[0]) {
				if dropEncrypt(s); primaryKey(t, s, tc.size) != key {
					t.Fatalf("%s has another key", s.Name)
				}
			}
		})
	}
}

func TestAStrayEncryptIsUndoneByTakingItAway(t *testing.T) {
	t.Parallel()
	c := form(t, 3)
	odd, other := c.servers[2], c.servers[1]
	key, usual := primaryKey(t, odd, 3), odd.HCL
	odd.Stop()
	odd.HCL = append(slices.Clone(usual), fmt.Sprintf("encrypt = %q", cli(t, "keygen")))
	refused(odd.Start(), "key_mismatch", "different gossip key")
	other.Stop()
	other.Start().WaitReady()
	// The one server that is left to ask is not settled without this one.
	other.Stop()
	odd.Stop()
	odd.HCL = usual
	odd.Start().WaitReady()
	if other.Start().WaitReady(); primaryKey(t, odd, 3) != key {
		t.Error("the stray key has spread")
	}
}

func TestANewcomerTakesNoStrayKey(t *testing.T) {
	t.Parallel()
	key := cli(t, "keygen")
	c, _ := keyed(t, 3, key)
	odd := c.servers[2]
	late := c.Node("late", odd.HCL...)
	late.Token, late.RetryJoin = c.token, harness.Addrs(odd)
	odd.Stop()
	odd.HCL = append(slices.Clone(odd.HCL), fmt.Sprintf("encrypt = %q", cli(t, "keygen")))
	refused(odd.Start(), "key_mismatch", "different gossip key")
	refused(late.Start(), "key_mismatch", "different gossip key")
	odd.Stop()
	odd.HCL = late.HCL
	if harness.StartReady(odd); primaryKey(t, odd, 4) != key {
		t.Error("the stray key has spread")
	}
}

func TestARebuiltPrimaryFollowsItsFederation(t *testing.T) {
	t.Parallel()
	c, key := declare(t, 1), cli(t, "keygen")
	primary := c.servers[0]
	var others []*harness.Node
	for _, dc := range []string{"dc2", "dc3"} {
		others = append(others, c.Server("s", 1, brisk, fmt.Sprintf("datacenter = %q\nprimary_datacenter = \"dc1\"\ncluster_secret_file = %q\nencrypt = %q", dc, c.file, key)))
	}
	for _, s := range append(others, primary) {
		s.HCL = append(s.HCL, "retry_join_wan = "+harness.List(harness.Addrs(others...)...))
		s.Start()
	}
	harness.Eventually(t, "the primary to federate", func() error {
		datacenters, err := harness.Get[[]string](primary, "/v1/catalog/datacenters")
		return harness.Expect(len(datacenters) == 3, "it sees %q (%v)", datacenters, err)
	})
}

func TestANewDatacenterFollowsAKeyThatWasNeverRotated(t *testing.T) {
	t.Parallel()
	c, _ := keyed(t, 1, cli(t, "keygen"))
	far := c.Server("far", 1, brisk, fmt.Sprintf("datacenter = \"dc2\"\nprimary_datacenter = \"dc1\"\ncluster_secret_file = %q", c.file))
	far.Token = c.token
	// It founds its own cluster first, and so is no newcomer.
	far.Start().WaitReady()
	far.Stop()
	far.HCL = append(far.HCL, fmt.Sprintf("retry_join_wan = [%q]", c.servers[0].IP))
	far.Start()
	harness.Eventually(t, "it to federate", func() error {
		r, err := far.TryHTTP(http.MethodPut, "/v1/kv/a?dc=dc1", "")
		return harness.Expect(r.Status == http.StatusOK, "%d %s %v", r.Status, r.Body, err)
	})
}

// A new key is how an operator ends a flood from a stolen machine.
func TestAKeyIsInstalledWhileReadsAreOverTheirRate(t *testing.T) {
	t.Parallel()
	c := form(t, 3)
	leader, followers := harness.Leader(c.servers...)
	leader.HCL = append(slices.Clone(leader.HCL), `limits { request_limits { mode = "enforcing", read_rate = 0.01 } }`)
	leader.WriteConfig()
	leader.CLI("reload")
	harness.Eventually(t, "the leader to refuse reads", func() error {
		r := followers[0].HTTP(http.MethodGet, "/v1/kv/a?consistent", "")
		return harness.Expect(strings.Contains(r.Body, "read_rate"), "%+v", r)
	})
	harness.Eventually(t, "the key to be installed", func() error {
		r := followers[0].TryCLI("keyring", "-install", cli(t, "keygen"))
		if strings.Contains(r.Output(), "rate limit") {
			t.Fatal(r.Output())
		}
		return harness.Expect(r.Code == 0, "%s", r.Output())
	})
}

// A rolling update would otherwise go on to stop a second server.
func TestAServerThatOnlyRaftReachesIsNotReady(t *testing.T) {
	t.Parallel()
	c, _ := keyed(t, 3, cli(t, "keygen"))
	leader, followers := harness.Leader(c.servers...)
	leader.WaitVoters(c.servers...)
	odd := followers[0]
	odd.Kill()
	odd.HCL = append(slices.Clone(odd.HCL), fmt.Sprintf("encrypt = %q", cli(t, "keygen")))
	leader.Put("news", "by raft")
	odd.Start()
	harness.Eventually(t, "raft to reach it", func() error {
		value, err := odd.TryHTTP(http.MethodGet, "/v1/kv/news?stale&raw", "")
		return harness.Expect(value.Body == "by raft", "%q (%v)", value.Body, err)
	})
	if join := refused(odd, "key_mismatch"); join["state"] != "searching" || odd.HTTP(http.MethodGet, "/v1/agent/ready", "").Status == http.StatusOK {
		t.Errorf("it passes for ready: %v", join)
	}
}

func TestDoctorUsesTheKeysThatAStoppedServerWould(t *testing.T) {
	t.Parallel()
	c := form(t, 3)
	stopped := c.servers[2]
	stopped.WaitVoters(c.servers...)
	rotate(t, stopped, primaryKey(t, stopped, 3), cli(t, "keygen"))
	stopped.Stop()
	stopped.HCL = append(slices.Clone(stopped.HCL), fmt.Sprintf("encrypt = %q", cli(t, "keygen")))
	stopped.WriteConfig()
	said := stopped.TryCLI("doctor", "-config-dir="+stopped.ConfigDir()).Output()
	if harness.Contains(t, said, c.servers[0].Addr(8301)); strings.Contains(said, "different gossip key") {
		t.Errorf("it goes by the encrypt that the server would ignore:\n%s", said)
	}
}
